-- Shared by both databases. {serial} stands for an id that is never used twice.
-- Times are Unix milliseconds. The empty tenant means no tenant.

CREATE TABLE switchboard_messages (
  id {serial},
  source TEXT NOT NULL,
  tenant TEXT NOT NULL,
  event_id TEXT NOT NULL,
  event_type TEXT,
  subject TEXT,
  label TEXT,
  occurred_at BIGINT,
  received_at BIGINT NOT NULL,
  size BIGINT NOT NULL,
  state TEXT NOT NULL,
  changed_at BIGINT NOT NULL
);
CREATE UNIQUE INDEX switchboard_messages_event ON switchboard_messages (event_id, source, tenant);
CREATE INDEX switchboard_messages_state ON switchboard_messages (state, source, changed_at);

-- Apart from the messages, so that a change of state does not rewrite a large row.
-- Text, because jsonb would rewrite numbers.
CREATE TABLE switchboard_bodies (
  message_id {integer} PRIMARY KEY,
  body TEXT NOT NULL
);

-- The target is a handler's name, or "endpoint:" and an id. Of the deliveries in one lane, only one
-- message's are pending and the rest are blocked. While a worker holds a delivery, lease is that
-- worker's token and due_at is when the lease ends.
CREATE TABLE switchboard_deliveries (
  id {serial},
  message_id BIGINT NOT NULL,
  target TEXT NOT NULL,
  url TEXT,
  lane TEXT,
  arrived_at BIGINT NOT NULL,
  state TEXT NOT NULL,
  tries BIGINT NOT NULL DEFAULT 0,
  due_at BIGINT NOT NULL,
  lease BIGINT,
  error TEXT
);
CREATE INDEX switchboard_deliveries_message ON switchboard_deliveries (message_id, state);
CREATE INDEX switchboard_deliveries_due ON switchboard_deliveries (target, due_at, id)
  WHERE state = 'pending';
CREATE INDEX switchboard_deliveries_lane ON switchboard_deliveries (lane, state, arrived_at, id)
  WHERE lane IS NOT NULL;
CREATE INDEX switchboard_deliveries_endpoint ON switchboard_deliveries (target, id)
  WHERE url IS NOT NULL;

CREATE TABLE switchboard_attempts (
  id {serial},
  delivery_id BIGINT NOT NULL,
  started_at BIGINT NOT NULL,
  duration_ms BIGINT NOT NULL,
  status BIGINT,
  error TEXT,
  output TEXT NOT NULL
);
CREATE INDEX switchboard_attempts_delivery ON switchboard_attempts (delivery_id);

-- Each pull request's newest job. Never pruned, so that a late job stays late.
CREATE TABLE switchboard_previews (
  subject TEXT PRIMARY KEY,
  message_id BIGINT NOT NULL,
  updated_at BIGINT,
  received_at BIGINT NOT NULL
);

-- The pull request that holds a label, until its teardown succeeds.
CREATE TABLE switchboard_labels (
  label TEXT PRIMARY KEY,
  subject TEXT NOT NULL
);

CREATE TABLE switchboard_lifecycle (
  id {serial},
  created_at BIGINT NOT NULL,
  event TEXT NOT NULL
);

CREATE TABLE switchboard_endpoints (
  id {serial},
  tenant TEXT NOT NULL,
  url TEXT NOT NULL,
  active BIGINT NOT NULL,
  disabled_at BIGINT,
  enabled_at BIGINT,
  key_fingerprint TEXT NOT NULL,
  secret TEXT NOT NULL,
  old_secret TEXT,
  old_secret_until BIGINT
);

CREATE TABLE switchboard_subscriptions (
  event_type TEXT NOT NULL,
  tenant TEXT NOT NULL,
  endpoint_id BIGINT NOT NULL,
  since BIGINT NOT NULL,
  PRIMARY KEY (event_type, tenant, endpoint_id)
);
CREATE INDEX switchboard_subscriptions_endpoint ON switchboard_subscriptions (endpoint_id);

-- What applications have emitted and no worker has made into a message yet.
CREATE TABLE switchboard_staged (
  id {serial},
  tenant TEXT NOT NULL,
  event_id TEXT NOT NULL,
  event_type TEXT NOT NULL,
  idempotency_key TEXT,
  emitted_at BIGINT NOT NULL,
  size BIGINT NOT NULL,
  payload TEXT NOT NULL
);
CREATE UNIQUE INDEX switchboard_staged_event ON switchboard_staged (event_id, tenant);

-- content is the type and payload: hashed on PostgreSQL, and whole on SQLite, which has no hash.
CREATE TABLE switchboard_keys (
  tenant TEXT NOT NULL,
  idempotency_key TEXT NOT NULL,
  event_id TEXT NOT NULL,
  created_at BIGINT NOT NULL,
  content TEXT NOT NULL,
  PRIMARY KEY (tenant, idempotency_key)
);
CREATE INDEX switchboard_keys_age ON switchboard_keys (created_at);

-- One row: what the emit trigger needs from switchboard.toml.
CREATE TABLE switchboard_settings (idempotency_window BIGINT NOT NULL);
INSERT INTO switchboard_settings VALUES (86400000);

CREATE VIEW switchboard_emit AS
  SELECT event_type, payload, idempotency_key, tenant, event_id FROM switchboard_staged;
