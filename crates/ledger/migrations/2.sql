-- Shared by both databases. {serial} stands for an id that is never used twice.
-- Times are Unix milliseconds. The empty tenant means no tenant.

-- refusal says why a message failed without being run. An erased message has no body.
ALTER TABLE switchboard_messages ADD COLUMN refusal TEXT;
ALTER TABLE switchboard_messages ADD COLUMN erased_at BIGINT;
DROP INDEX switchboard_messages_state;
CREATE INDEX switchboard_messages_state ON switchboard_messages (state, id);
-- Ids follow the time only roughly. By blocks of ids, the index says which blocks a period has.
CREATE INDEX switchboard_messages_received ON switchboard_messages ((id / 2048), received_at);

-- The ids of inbound messages that were pruned while a redelivery still counts as a duplicate.
CREATE TABLE switchboard_pruned (
  event_id TEXT NOT NULL,
  source TEXT NOT NULL,
  received_at BIGINT NOT NULL,
  PRIMARY KEY (event_id, source)
);
CREATE INDEX switchboard_pruned_age ON switchboard_pruned (received_at);

-- How many messages are in each state: in all, and by the minute in which they were received.
-- Every transaction that changes a message's state keeps both in step.
CREATE TABLE switchboard_counts (
  source TEXT NOT NULL,
  state TEXT NOT NULL,
  messages BIGINT NOT NULL,
  PRIMARY KEY (source, state)
);
INSERT INTO switchboard_counts
  SELECT source, state, count(*) FROM switchboard_messages GROUP BY source, state;
CREATE TABLE switchboard_activity (
  minute BIGINT NOT NULL,
  source TEXT NOT NULL,
  state TEXT NOT NULL,
  messages BIGINT NOT NULL,
  PRIMARY KEY (minute, source, state)
);
INSERT INTO switchboard_activity
  SELECT received_at / 60000 * 60000, source, state, count(*) FROM switchboard_messages GROUP BY 1, 2, 3;

-- While a worker holds a delivery, its state is running, lease is that worker's token, and due_at
-- keeps its place in line. lost counts the attempts in this schedule that ended with their worker,
-- and lost_in_a_row those since the last one that ended by itself. hastened_at is when a retry was
-- last brought forward because its endpoint recovered. url is where it was last sent.
ALTER TABLE switchboard_deliveries ADD COLUMN leased_until BIGINT;
ALTER TABLE switchboard_deliveries ADD COLUMN lost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE switchboard_deliveries ADD COLUMN lost_in_a_row BIGINT NOT NULL DEFAULT 0;
ALTER TABLE switchboard_deliveries ADD COLUMN hastened_at BIGINT;
UPDATE switchboard_deliveries SET state = 'running', leased_until = due_at, due_at = arrived_at
  WHERE state = 'pending' AND lease IS NOT NULL;
CREATE INDEX switchboard_deliveries_running ON switchboard_deliveries (leased_until)
  WHERE state = 'running';

ALTER TABLE switchboard_attempts ADD COLUMN url TEXT;
UPDATE switchboard_attempts SET url = d.url FROM switchboard_deliveries d
  WHERE d.id = switchboard_attempts.delivery_id AND d.url IS NOT NULL;

-- What the latest attempts at an endpoint showed. One that has never been tried has no row.
CREATE TABLE switchboard_health (
  target TEXT PRIMARY KEY,
  slow BIGINT NOT NULL,
  succeeded_at BIGINT,
  failing_since BIGINT,
  failures BIGINT NOT NULL,
  paused_until BIGINT,
  hasten_before BIGINT
);
INSERT INTO switchboard_health (target, slow, succeeded_at, failures)
  SELECT latest.target, CASE WHEN a.duration_ms < 1000 THEN 0 ELSE 1 END, latest.succeeded_at, 0
  FROM (SELECT d.target, max(a.id) AS attempt,
          max(CASE WHEN a.error IS NULL THEN a.started_at END) AS succeeded_at
        FROM switchboard_attempts a JOIN switchboard_deliveries d ON d.id = a.delivery_id
        WHERE d.url IS NOT NULL GROUP BY d.target) AS latest
  JOIN switchboard_attempts a ON a.id = latest.attempt;

-- Subscriptions and pauses keep their history, so that who gets an event depends on when it was
-- emitted. until is null while one lasts. event_type is a pattern if it holds a star.
CREATE TABLE switchboard_pauses (
  endpoint_id BIGINT NOT NULL,
  since BIGINT NOT NULL,
  until BIGINT
);
CREATE INDEX switchboard_pauses_endpoint ON switchboard_pauses (endpoint_id);
INSERT INTO switchboard_pauses
  SELECT id, coalesce(disabled_at, 0), CASE WHEN active = 1 THEN enabled_at END FROM switchboard_endpoints
  WHERE active = 0 OR (disabled_at IS NOT NULL AND enabled_at IS NOT NULL);

CREATE TABLE switchboard_endpoint_types (
  endpoint_id BIGINT NOT NULL,
  tenant TEXT NOT NULL,
  event_type TEXT NOT NULL,
  is_pattern BIGINT NOT NULL,
  since BIGINT NOT NULL,
  until BIGINT
);
CREATE INDEX switchboard_endpoint_types_type ON switchboard_endpoint_types (tenant, is_pattern, event_type);
CREATE INDEX switchboard_endpoint_types_endpoint ON switchboard_endpoint_types (endpoint_id);
INSERT INTO switchboard_endpoint_types
  SELECT endpoint_id, tenant, event_type, 0, since, NULL FROM switchboard_subscriptions;
DROP TABLE switchboard_subscriptions;

-- Secrets that have been rotated out, and sign beside the current one until their time is up.
CREATE TABLE switchboard_old_secrets (
  endpoint_id BIGINT NOT NULL,
  secret TEXT NOT NULL,
  until BIGINT NOT NULL
);
CREATE INDEX switchboard_old_secrets_endpoint ON switchboard_old_secrets (endpoint_id);
INSERT INTO switchboard_old_secrets
  SELECT id, old_secret, old_secret_until FROM switchboard_endpoints WHERE old_secret IS NOT NULL;

-- headers is a JSON list of names and values, encrypted like the secret. rate is such as 10/s.
ALTER TABLE switchboard_endpoints DROP COLUMN disabled_at;
ALTER TABLE switchboard_endpoints DROP COLUMN enabled_at;
ALTER TABLE switchboard_endpoints DROP COLUMN old_secret;
ALTER TABLE switchboard_endpoints DROP COLUMN old_secret_until;
ALTER TABLE switchboard_endpoints ADD COLUMN description TEXT;
ALTER TABLE switchboard_endpoints ADD COLUMN headers TEXT;
ALTER TABLE switchboard_endpoints ADD COLUMN rate TEXT;

-- refusal says why the database would not take this row as a message; it is then passed over.
-- The index lets each tenant's events of each type be staged in a line of their own.
ALTER TABLE switchboard_staged ADD COLUMN refusal TEXT;
CREATE INDEX switchboard_staged_line ON switchboard_staged ((tenant || '/' || event_type), id)
  WHERE refusal IS NULL;

CREATE TABLE switchboard_emitted_types (
  tenant TEXT NOT NULL,
  event_type TEXT NOT NULL,
  PRIMARY KEY (tenant, event_type)
);
INSERT INTO switchboard_emitted_types
  SELECT DISTINCT tenant, event_type FROM switchboard_messages
  WHERE source = 'outbox' AND event_type IS NOT NULL;

