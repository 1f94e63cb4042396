CREATE VIEW switchboard_now AS
  SELECT CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS BIGINT) AS ms;

-- SECURITY DEFINER, so that a role needs only INSERT on the view.
CREATE FUNCTION switchboard_emit_insert() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER AS $$
DECLARE
  owner TEXT := coalesce(NEW.tenant, '');
  now_ms BIGINT := (SELECT ms FROM switchboard_now);
  digest TEXT;
  earlier TEXT;
  given_id TEXT := NEW.event_id;
BEGIN
  IF coalesce(length(NEW.event_type), 0) NOT BETWEEN 1 AND 255 THEN
    RAISE check_violation USING MESSAGE = 'switchboard_emit: event_type must be 1 to 255 characters';
  ELSIF length(NEW.tenant) NOT BETWEEN 1 AND 255 THEN
    RAISE check_violation USING MESSAGE = 'switchboard_emit: tenant must be null or 1 to 255 characters';
  ELSIF length(NEW.idempotency_key) NOT BETWEEN 1 AND 255 THEN
    RAISE check_violation USING MESSAGE = 'switchboard_emit: idempotency_key must be null or 1 to 255 characters';
  ELSIF NEW.event_id !~ '^[A-Za-z0-9_-]{1,128}$' THEN
    RAISE check_violation USING MESSAGE = 'switchboard_emit: event_id must be null or 1 to 128 of A-Za-z0-9_-';
  ELSIF octet_length(NEW.payload) > 10485760 THEN
    RAISE check_violation USING MESSAGE = 'switchboard_emit: payload is too large; the limit is 10 MiB';
  END IF;
  BEGIN
    PERFORM CAST(coalesce(NEW.payload, '') AS json);
  EXCEPTION WHEN data_exception OR statement_too_complex THEN
    RAISE check_violation USING MESSAGE = 'switchboard_emit: payload is not JSON';
  END;

  -- The UUIDv7 is made here so that a repeated key can be told the first id at once.
  NEW.event_id := coalesce(given_id, CAST(CAST(
    lpad(to_hex(now_ms), 12, '0') || '7' || substr(replace(CAST(gen_random_uuid() AS TEXT), '-', ''), 14)
    AS uuid) AS TEXT));

  IF NEW.idempotency_key IS NOT NULL THEN
    digest := encode(sha256(convert_to(NEW.event_type || chr(10) || NEW.payload, 'UTF8')), 'hex');
    -- Looking first would race. This waits for a transaction that holds the same key.
    INSERT INTO switchboard_keys AS k VALUES (owner, NEW.idempotency_key, NEW.event_id, now_ms, digest)
    ON CONFLICT (tenant, idempotency_key) DO UPDATE
      SET event_id = excluded.event_id, created_at = excluded.created_at, content = excluded.content
      WHERE k.created_at <= now_ms - (SELECT idempotency_window FROM switchboard_settings);
    IF NOT FOUND THEN
      SELECT content, event_id INTO earlier, NEW.event_id FROM switchboard_keys
      WHERE tenant = owner AND idempotency_key = NEW.idempotency_key;
      IF earlier <> digest THEN
        RAISE unique_violation USING MESSAGE = 'switchboard_emit: this idempotency_key was used with other content';
      END IF;
      RETURN NEW;
    END IF;
  END IF;

  -- Staged first and checked second, because a worker moves ids from the one table to the other.
  INSERT INTO switchboard_staged (tenant, event_id, event_type, idempotency_key, emitted_at, size, payload)
  VALUES (owner, NEW.event_id, NEW.event_type, NEW.idempotency_key, now_ms, octet_length(NEW.payload), NEW.payload)
  ON CONFLICT DO NOTHING;
  IF NOT FOUND OR EXISTS (SELECT 1 FROM switchboard_messages
                          WHERE event_id = given_id AND source = 'outbox' AND tenant = owner) THEN
    RAISE unique_violation USING MESSAGE = 'switchboard_emit: this event_id has been used';
  END IF;
  RETURN NEW;
END
$$;

-- Pinned, or a caller could put its own tables or functions in front of ours. For the same reason
-- nobody else may attach the function to a view of their own.
DO $$ BEGIN
  EXECUTE format('ALTER FUNCTION switchboard_emit_insert() SET search_path = pg_catalog, %I, pg_temp', current_schema());
END $$;
REVOKE ALL ON FUNCTION switchboard_emit_insert() FROM PUBLIC;

CREATE TRIGGER switchboard_emit_insert INSTEAD OF INSERT ON switchboard_emit
  FOR EACH ROW EXECUTE FUNCTION switchboard_emit_insert();
