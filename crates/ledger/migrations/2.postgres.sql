-- The emit trigger looks for a message by its id, source and tenant. Where the statistics know of few
-- emitted messages, the planner would go by the index of sources or tenants, and read all of them for
-- each event. With || '' it can only go by the id.
DO $$ BEGIN
  EXECUTE replace(pg_get_functiondef('switchboard_emit_insert'::regproc),
    $old$AND source = 'outbox' AND tenant = owner$old$,
    $new$AND source || '' = 'outbox' AND tenant || '' = owner$new$);
END $$;
