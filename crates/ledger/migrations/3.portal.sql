-- A link to the customers' portal, and the session that it starts. Only hashes of their secrets are kept.
-- `session_hash` is null until the link is used. `expires_at` is the link's end, and then the session's.
-- If `token_hash` is not null, the row counts only while the token that made the link is there.
-- `format` is what the endpoints get that are added in this session.
CREATE TABLE switchboard_portal_links (
  link_hash TEXT PRIMARY KEY,
  session_hash TEXT UNIQUE,
  public_id TEXT NOT NULL,
  tenant TEXT NOT NULL,
  is_read_only BIGINT NOT NULL,
  format TEXT NOT NULL,
  token_hash TEXT,
  expires_at BIGINT NOT NULL
);
CREATE INDEX switchboard_portal_links_tenant ON switchboard_portal_links (tenant, public_id);
CREATE INDEX switchboard_portal_links_expiry ON switchboard_portal_links (expires_at);

-- 1 if a customer chose that URL in the portal. Fewer private addresses are allowed for such a URL.
ALTER TABLE switchboard_endpoints ADD COLUMN url_is_customers BIGINT NOT NULL DEFAULT 0;
ALTER TABLE switchboard_endpoints ADD COLUMN token_url_is_customers BIGINT NOT NULL DEFAULT 0;
-- 1 if a worker disabled the endpoint, and no person has since. A customer may enable only such an endpoint.
ALTER TABLE switchboard_endpoints ADD COLUMN disabled_by_worker BIGINT NOT NULL DEFAULT 0;
-- When it was first disabled, and when it was last enabled. It may have missed events between those times.
ALTER TABLE switchboard_endpoints ADD COLUMN first_disabled_at BIGINT;
ALTER TABLE switchboard_endpoints ADD COLUMN last_enabled_at BIGINT;
UPDATE switchboard_endpoints SET
  first_disabled_at = (SELECT min(since) FROM switchboard_pauses WHERE endpoint_id = switchboard_endpoints.id),
  last_enabled_at = (SELECT max(until) FROM switchboard_pauses WHERE endpoint_id = switchboard_endpoints.id);
