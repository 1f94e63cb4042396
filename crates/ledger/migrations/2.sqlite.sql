-- The application's own SQLite library runs this trigger, so it uses nothing recent.
-- Drivers bind text as blobs and numbers too, so every value is cast.

DROP TRIGGER switchboard_emit_insert;
CREATE TRIGGER switchboard_emit_insert INSTEAD OF INSERT ON switchboard_emit
BEGIN
  -- SQLite's text functions stop at a NUL, so the rules below would not see what follows one.
  SELECT RAISE(ABORT, 'switchboard_emit: no value may hold a NUL character')
  WHERE instr(CAST(NEW.event_type AS BLOB), x'00') OR instr(CAST(NEW.payload AS BLOB), x'00')
    OR instr(CAST(NEW.tenant AS BLOB), x'00') OR instr(CAST(NEW.event_id AS BLOB), x'00')
    OR instr(CAST(NEW.idempotency_key AS BLOB), x'00');

  SELECT CASE
    WHEN coalesce(length(NEW.event_type), 0) NOT BETWEEN 1 AND 255
      THEN RAISE(ABORT, 'switchboard_emit: event_type must be 1 to 255 characters')
    WHEN length(NEW.tenant) NOT BETWEEN 1 AND 255
      THEN RAISE(ABORT, 'switchboard_emit: tenant must be null or 1 to 255 characters')
    WHEN length(NEW.idempotency_key) NOT BETWEEN 1 AND 255
      THEN RAISE(ABORT, 'switchboard_emit: idempotency_key must be null or 1 to 255 characters')
    WHEN length(NEW.event_id) NOT BETWEEN 1 AND 128 OR CAST(NEW.event_id AS TEXT) GLOB '*[^A-Za-z0-9_-]*'
      THEN RAISE(ABORT, 'switchboard_emit: event_id must be null or 1 to 128 of A-Za-z0-9_-')
    WHEN length(CAST(NEW.payload AS BLOB)) > 10485760
      THEN RAISE(ABORT, 'switchboard_emit: payload is too large; the limit is 10 MiB')
    WHEN NEW.payload IS NULL OR NOT json_valid(CAST(NEW.payload AS TEXT))
      THEN RAISE(ABORT, 'switchboard_emit: payload is not JSON')
  END;

  -- Text is UTF-8 if each of its characters encodes back to the same bytes. SQLite reads U+FFFE and
  -- U+FFFF as U+FFFD, so those two are named.
  SELECT CASE WHEN names NOT GLOB '*[^ -~]*' THEN NULL WHEN EXISTS (
      WITH RECURSIVE walk (letter, rest) AS (
        SELECT ' ', names UNION ALL SELECT substr(rest, 1, 1), substr(rest, 2) FROM walk WHERE rest <> '')
      SELECT 1 FROM walk WHERE hex(letter) NOT IN (hex(char(unicode(letter))), 'EFBFBE', 'EFBFBF'))
    THEN RAISE(ABORT, 'switchboard_emit: event_type, tenant and idempotency_key must be UTF-8')
  END
  FROM (SELECT NEW.event_type || ' ' || coalesce(NEW.tenant, '') || ' ' || coalesce(NEW.idempotency_key, '') AS names);

  DELETE FROM switchboard_keys
  WHERE tenant = CAST(coalesce(NEW.tenant, '') AS TEXT)
    AND idempotency_key = CAST(NEW.idempotency_key AS TEXT)
    AND created_at <= (SELECT ms - idempotency_window FROM switchboard_now, switchboard_settings);

  -- A repeat ends here, quietly or not. The content is empty once it has been erased.
  SELECT CASE
    WHEN content IN ('', NEW.event_type || char(10) || CAST(NEW.payload AS TEXT)) THEN RAISE(IGNORE)
    ELSE RAISE(ABORT, 'switchboard_emit: this idempotency_key was used with other content')
  END
  FROM switchboard_keys
  WHERE tenant = CAST(coalesce(NEW.tenant, '') AS TEXT)
    AND idempotency_key = CAST(NEW.idempotency_key AS TEXT);

  SELECT RAISE(ABORT, 'switchboard_emit: this event_id has been used')
  FROM (SELECT CAST(NEW.event_id AS TEXT) AS id, CAST(coalesce(NEW.tenant, '') AS TEXT) AS owner) AS given
  WHERE EXISTS (SELECT 1 FROM switchboard_staged WHERE event_id = given.id AND tenant = owner)
    OR EXISTS (SELECT 1 FROM switchboard_messages
               WHERE event_id = given.id AND source = 'outbox' AND tenant = owner);

  -- The UUIDv7 is made here so that a repeated key can be told the first id at once.
  INSERT INTO switchboard_staged (tenant, event_id, event_type, idempotency_key, emitted_at, size, payload)
  SELECT CAST(coalesce(NEW.tenant, '') AS TEXT),
    coalesce(CAST(NEW.event_id AS TEXT), printf('%08x-%04x-7%03x-%04x-%012x', ms >> 16, ms & 65535,
      random() & 4095, (random() & 16383) | 32768, random() & 281474976710655)),
    CAST(NEW.event_type AS TEXT), CAST(NEW.idempotency_key AS TEXT), ms,
    length(CAST(NEW.payload AS BLOB)), CAST(NEW.payload AS TEXT)
  FROM switchboard_now;

  INSERT INTO switchboard_keys (tenant, idempotency_key, event_id, created_at, content)
  SELECT tenant, idempotency_key, event_id, emitted_at, event_type || char(10) || payload
  FROM switchboard_staged WHERE id = last_insert_rowid() AND idempotency_key IS NOT NULL;
END;
