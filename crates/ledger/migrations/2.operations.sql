-- What people and applications need in order to find messages and act on them.
-- {bytewise} makes text sort by its bytes, so that all that starts alike is together.

CREATE INDEX switchboard_messages_source ON switchboard_messages (source, id);
CREATE INDEX switchboard_messages_tenant ON switchboard_messages (tenant, id) WHERE tenant <> '';
CREATE INDEX switchboard_messages_type ON switchboard_messages (event_type {bytewise}, id);
CREATE INDEX switchboard_messages_subject ON switchboard_messages (subject {bytewise}, id) WHERE subject IS NOT NULL;
DROP INDEX switchboard_deliveries_endpoint;
CREATE INDEX switchboard_deliveries_target ON switchboard_deliveries (target, message_id);
CREATE INDEX switchboard_deliveries_failed ON switchboard_deliveries (message_id) WHERE state = 'failed';
CREATE INDEX switchboard_endpoints_tenant ON switchboard_endpoints (tenant, id);

-- Who did what to a message, and when. target is null if it was done to the whole message.
CREATE TABLE switchboard_actions (
  message_id BIGINT NOT NULL,
  done_at BIGINT NOT NULL,
  actor TEXT NOT NULL,
  action TEXT NOT NULL,
  target TEXT
);
CREATE INDEX switchboard_actions_message ON switchboard_actions (message_id);


-- How many transactions have erased something since a SQLite file was last rewritten.
ALTER TABLE switchboard_settings ADD COLUMN erasures BIGINT NOT NULL DEFAULT 0;
