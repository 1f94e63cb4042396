-- How far each of GitHub's hooks has been checked. The row `*` stands for them all: until when one
-- process has the turn, when the last turn ended, and what went wrong in it.
CREATE TABLE switchboard_github_hooks (
  hook TEXT PRIMARY KEY,
  checked_until BIGINT NOT NULL,
  claimed_until BIGINT NOT NULL,
  error TEXT
);

-- Deliveries that never reached the receiver, and how often GitHub has been asked for each.
CREATE TABLE switchboard_github_missed (
  guid TEXT NOT NULL,
  hook TEXT NOT NULL,
  delivery_id BIGINT NOT NULL,
  delivered_at BIGINT NOT NULL,
  event TEXT NOT NULL,
  status TEXT NOT NULL,
  asks BIGINT NOT NULL,
  next_ask_at BIGINT NOT NULL,
  PRIMARY KEY (guid, hook)
);

