-- One row for each node: a state directory with its worker. `report` is JSON that only workers read.
-- `reported_at` is by the database's clock. Everything that the node acknowledged before `taken_until`
-- is in the ledger. A retired node stopped in good order with nothing waiting.
CREATE TABLE switchboard_nodes (
  id TEXT PRIMARY KEY,
  reported_at BIGINT NOT NULL,
  is_retired BIGINT NOT NULL,
  taken_until BIGINT NOT NULL,
  report TEXT NOT NULL
);

-- Ordered deliveries that are first in their lanes, and wait until every node has caught up with them.
CREATE TABLE switchboard_held (
  delivery_id BIGINT PRIMARY KEY,
  arrived_at BIGINT NOT NULL,
  held_at BIGINT NOT NULL
);

-- The handlers that a worker published most recently, as JSON. There is at most one row.
CREATE TABLE switchboard_routing (
  only_row BIGINT PRIMARY KEY,
  digest TEXT NOT NULL,
  handlers TEXT NOT NULL
);

-- Messages that were ingested before any worker had published its handlers.
CREATE TABLE switchboard_unrouted (message_id BIGINT PRIMARY KEY);

-- The key for fingerprints of sources' secrets. The first worker makes it.
ALTER TABLE switchboard_settings ADD COLUMN fingerprint_key TEXT;

-- Handlers whose latest attempts have all failed. A success deletes the row.
CREATE TABLE switchboard_failing_handlers (
  target TEXT PRIMARY KEY,
  since BIGINT NOT NULL,
  failures BIGINT NOT NULL
);
CREATE INDEX switchboard_deliveries_failed_target ON switchboard_deliveries (target, id) WHERE state = 'failed';

-- `object` tells incidents of one kind apart, and `about` is its name for people. `clear_since` is set
-- while the trouble has gone and the incident waits to close. `is_announced` says that an alert has
-- gone out for its opening, and none for its closing. Every change raises `version`.
CREATE TABLE switchboard_incidents (
  id {serial},
  kind TEXT NOT NULL,
  object TEXT NOT NULL,
  about TEXT NOT NULL,
  summary TEXT NOT NULL,
  fix TEXT NOT NULL,
  opened_at BIGINT NOT NULL,
  closed_at BIGINT,
  clear_since BIGINT,
  muted_until BIGINT,
  reopenings BIGINT NOT NULL,
  is_announced BIGINT NOT NULL,
  version BIGINT NOT NULL
);
CREATE UNIQUE INDEX switchboard_incidents_open ON switchboard_incidents (kind, object) WHERE closed_at IS NULL;
CREATE INDEX switchboard_incidents_closed ON switchboard_incidents (closed_at);

-- Refused requests that may be a provider's deliveries. Nothing in `request` has been verified.
-- `size` is what the row counts for against the limit.
CREATE TABLE switchboard_refused (
  receipt TEXT {bytewise} PRIMARY KEY,
  source TEXT NOT NULL,
  node TEXT NOT NULL,
  received_at BIGINT NOT NULL,
  status BIGINT NOT NULL,
  size BIGINT NOT NULL,
  reason TEXT NOT NULL,
  request TEXT NOT NULL
);
CREATE INDEX switchboard_refused_by_source ON switchboard_refused (source, receipt, size);
CREATE INDEX switchboard_refused_by_age ON switchboard_refused (received_at);

-- How many requests each source refused in each hour, and how many shaped like a delivery were not kept.
CREATE TABLE switchboard_refusal_counts (
  hour BIGINT NOT NULL,
  source TEXT NOT NULL,
  reason TEXT NOT NULL,
  refused BIGINT NOT NULL,
  not_kept BIGINT NOT NULL,
  PRIMARY KEY (hour, source, reason)
);

-- `cleared_at` is when an operator last dealt with a source's refusals. If that was a recovery,
-- `cleared_with` has the fingerprints of the secrets that it used, with spaces between them. For a source
-- with `expect_every`, `heard_at` is when a delivery last came, or when the watch began.
CREATE TABLE switchboard_source_marks (
  source TEXT PRIMARY KEY,
  cleared_at BIGINT,
  cleared_with TEXT NOT NULL DEFAULT '',
  heard_at BIGINT
);

-- Requests to recover a source's refused deliveries, which only a node that has its secrets can do.
-- `node` is the id of the node that is asked, or null for any. `at_most` is the count that a person confirmed.
CREATE TABLE switchboard_recoveries (
  id {serial},
  source TEXT NOT NULL,
  actor TEXT NOT NULL,
  dry_run BIGINT NOT NULL,
  until BIGINT NOT NULL,
  at_most BIGINT,
  owner TEXT,
  node TEXT,
  requested_at BIGINT NOT NULL,
  is_taken BIGINT NOT NULL,
  result TEXT
);

-- Who changed what, and who read a secret. An action on many messages has one row, which `run`
-- identifies and whose `messages` grows with each of its transactions.
CREATE TABLE switchboard_audit (
  id {serial},
  done_at BIGINT NOT NULL,
  actor TEXT NOT NULL,
  action TEXT NOT NULL,
  object TEXT NOT NULL,
  tenant TEXT,
  messages BIGINT,
  run TEXT UNIQUE,
  details TEXT
);
CREATE INDEX switchboard_audit_by_time ON switchboard_audit (done_at);
CREATE INDEX switchboard_audit_by_actor ON switchboard_audit (actor, id);
CREATE INDEX switchboard_audit_by_object ON switchboard_audit (object, id);
CREATE INDEX switchboard_audit_by_tenant ON switchboard_audit (tenant) WHERE tenant IS NOT NULL;

ALTER TABLE switchboard_tokens ADD COLUMN expires_at BIGINT;
ALTER TABLE switchboard_tokens ADD COLUMN last_used_at BIGINT;
-- Who made the link that this sign-in came from.
ALTER TABLE switchboard_sign_ins ADD COLUMN actor TEXT;

CREATE INDEX switchboard_health_failing ON switchboard_health (failing_since) WHERE failing_since IS NOT NULL;
