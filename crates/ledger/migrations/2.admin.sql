-- The admin server's tokens. Only a hash of each is kept.
CREATE TABLE switchboard_tokens (
  name TEXT PRIMARY KEY,
  hash TEXT NOT NULL UNIQUE,
  role TEXT NOT NULL,
  tenant TEXT,
  created_at BIGINT NOT NULL
);

