-- For a handler of several sources, source_turn is the message's source. The sources take turns.
ALTER TABLE switchboard_deliveries ADD COLUMN source_turn TEXT {bytewise};
CREATE INDEX switchboard_deliveries_turns ON switchboard_deliveries (target, source_turn, due_at, id)
  WHERE state = 'pending' AND source_turn IS NOT NULL;

-- The stored sources. Each change takes the next `version`, so a worker finds what is new by that alone.
-- `sealed` holds the scheme and the secrets, encrypted. A removed source keeps its row with `sealed` null,
-- so that its name is never another tenant's. `url` has no secret in it, and `events` is a JSON list.
-- `heard_at` is when a delivery last verified, to within a minute unless the source has `expect_every`,
-- which is in seconds. At `quiet_at`, such a source has been silent for too long.
CREATE TABLE switchboard_sources (
  name TEXT {bytewise} PRIMARY KEY,
  tenant TEXT NOT NULL,
  version BIGINT NOT NULL UNIQUE,
  changed_at BIGINT NOT NULL,
  key_fingerprint TEXT,
  sealed TEXT,
  preset TEXT,
  url TEXT,
  events TEXT,
  secrets BIGINT,
  expect_every BIGINT,
  heard_at BIGINT,
  quiet_at BIGINT
);
CREATE INDEX switchboard_sources_tenant ON switchboard_sources (tenant, name);
CREATE INDEX switchboard_sources_quiet ON switchboard_sources (quiet_at) WHERE quiet_at IS NOT NULL;

-- A node's mirror has every change up to `mirrored_version`, of the sources that `mirror_key` encrypted.
ALTER TABLE switchboard_nodes ADD COLUMN mirrored_version BIGINT NOT NULL DEFAULT 0;
ALTER TABLE switchboard_nodes ADD COLUMN mirror_key TEXT;

-- A JSON list of patterns for the stored sources that an app token may manage.
ALTER TABLE switchboard_tokens ADD COLUMN sources TEXT;

-- 1 if a stored source took the message in. A file source can have the same name.
ALTER TABLE switchboard_messages ADD COLUMN of_stored_source BIGINT;
-- If a stored source refused the request, a hash of the tenant that the source had at that time.
ALTER TABLE switchboard_refused ADD COLUMN owner TEXT;
