-- The admin server's tokens. Only a hash of each is kept.
CREATE TABLE switchboard_tokens (
  name TEXT PRIMARY KEY,
  hash TEXT NOT NULL UNIQUE,
  role TEXT NOT NULL,
  tenant TEXT,
  created_at BIGINT NOT NULL
);

-- What stands in for a token in a browser: a console's session, or a link that starts one. It counts
-- only while its token is there.
CREATE TABLE switchboard_sign_ins (
  hash TEXT PRIMARY KEY,
  kind TEXT NOT NULL,
  token_hash TEXT NOT NULL,
  expires_at BIGINT NOT NULL
);
CREATE INDEX switchboard_sign_ins_by_token ON switchboard_sign_ins (token_hash, kind, expires_at);

