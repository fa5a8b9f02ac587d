-- The documented views, over one `stored_` view for each table. See docs/running/store.md.
CREATE MACRO counted(score, status, fault) AS  -- The rule of `Trial.counted`. A test holds the two equal.
if(status IN ('truncated', 'timeout', 'error') AND fault IS DISTINCT FROM 'provider', 0, score);

CREATE VIEW runs AS
SELECT run_id, kind, eval, status, started, headline, cost_usd, variant, grader, cases AS cases_version,
    (result->>'$.score.mean')::DOUBLE AS score, (result->>'$.gain.mean')::DOUBLE AS gain,
    result->>'$.verdict' AS verdict, result::JSON AS result, "commit", branch, dirty
FROM stored_runs;

CREATE VIEW grades AS
SELECT * EXCLUDE (replaces, calls, reuse_key, zeroed, parts, reuses, reused_usd)
    REPLACE (metrics::JSON AS metrics, reasons::JSON AS reasons)
FROM stored_grades
WHERE grade_id NOT IN (SELECT replaces FROM stored_grades WHERE replaces IS NOT NULL);

-- The variants whose calls were seen. The cost of any other is unknown, and not zero.
CREATE VIEW metered AS SELECT DISTINCT variant FROM stored_trials WHERE input_tokens > 0 OR served_model IS NOT NULL;

CREATE VIEW attempts AS
SELECT * EXCLUDE (calls, reuse_key, is_json) REPLACE (if(variant IN (FROM metered), cost_usd, NULL) AS cost_usd),
    calls AS transcript
FROM stored_trials;

CREATE VIEW case_versions AS
SELECT * EXCLUDE (record) FROM stored_cases;

CREATE VIEW cases AS
SELECT c.* EXCLUDE (version, record), c.id AS case_id, if(s.split IS NULL, NULL, coalesce(c.record->>'split', s.split)) AS split
FROM stored_cases c
LEFT JOIN (  -- The rule of `load_splits`: the most exposed split wins.
    SELECT input_key, arg_min(side, list_position(['train', 'test', 'sealed'], side)) AS split FROM stored_splits GROUP BY 1
) s USING (input_key)
WHERE version = (
    SELECT arg_max(cases, (coalesce(position, 0), started, run_id)) FROM stored_runs
    WHERE eval = getvariable('eval')
);

-- A case keeps its trials when its id changes, so they go by the id that it has now.
CREATE VIEW trials AS
SELECT t.* EXCLUDE (replaces) REPLACE (
    if(g.error IS NULL, t.status, 'grader_error') AS status, coalesce(g.error, t.error) AS error,
    coalesce(c.id, t.case_id) AS case_id
), counted(g.score, t.status, t.fault) AS score
FROM attempts t
LEFT JOIN (SELECT input_key, min(id) AS id FROM cases GROUP BY input_key) c ON c.input_key = t.input_key
LEFT JOIN (
    SELECT trial_id, arg_max_null(score, created) AS score, arg_max_null(error, created) AS error
    FROM stored_grades GROUP BY trial_id
) g USING (trial_id)
WHERE trial_id NOT IN (SELECT replaces FROM stored_trials WHERE replaces IS NOT NULL);

-- A request is stored without what a later one also has. See calls.py.
CREATE MACRO whole_request(own, shares, every, messages) AS if(shares IS NULL, own, json_merge_patch(own, json_object(
    'messages', flatten([messages[span[1] + 1:span[2]] FOR span IN shares.messages]),
    'system', json_extract(coalesce(every[shares.system + 1].request, own), 'system'),
    'tools', json_extract(coalesce(every[shares.tools + 1].request, own), 'tools')
)));

CREATE VIEW calls AS
SELECT run_id, role, label, trial_id, created, call.request->>'model' AS model,
    whole_request(call.request, call.shares, every, messages) AS request, call.* EXCLUDE (request, shares)
FROM (
    SELECT *, unnest(every) AS call FROM (
        SELECT * EXCLUDE (calls), json_extract(calls, '$[*].request.messages[*]') AS messages,
            from_json(calls, '[{"request": "JSON", "response": "JSON",
            "input_tokens": "BIGINT", "output_tokens": "BIGINT", "cache_read_tokens": "BIGINT",
            "cache_write_tokens": "BIGINT", "cost_usd": "DOUBLE", "seconds": "DOUBLE", "error": "VARCHAR",
            "shares": {"messages": [["BIGINT"]], "system": "BIGINT", "tools": "BIGINT"}}]') AS every
        FROM (
            SELECT run_id, 'app' AS role, case_id AS label, trial_id, created, calls FROM stored_trials
            UNION ALL SELECT run_id, 'judge', case_id, trial_id, created, calls FROM stored_grades
            UNION ALL SELECT run_id, role, label, trial_id, created, calls FROM stored_calls
        )
    )
);

CREATE VIEW variants AS SELECT variant, files::JSON AS files, api::JSON AS api, harness FROM stored_variants;

CREATE VIEW results AS
SELECT * EXCLUDE (metrics, zeroed, not_for) REPLACE (counted(score, status, fault) AS score) FROM stored_results;

-- The rule of `Trial.counted_for`, for every metric that any trial of the run has. A test holds the two equal.
CREATE VIEW metrics AS
SELECT r.run_id, r.trial_id, r.case_id, r.variant, r.repeat, r.fresh, r.metric, r.score,
    from_json(g.reasons, '"MAP(VARCHAR, VARCHAR)"')[r.metric] AS reason
FROM (
    SELECT * REPLACE (counted(coalesce(
        from_json(metrics, '"MAP(VARCHAR, DOUBLE)"')[metric],
        if(list_bool_or([starts_with(metric, prefix) FOR prefix IN zeroed]), 0, NULL)
    ), status, fault) AS score)
    FROM stored_results
    JOIN (SELECT DISTINCT run_id, unnest(json_keys(metrics)) AS metric FROM stored_results) USING (run_id)
) r
LEFT JOIN stored_grades g USING (grade_id)
WHERE r.score IS NOT NULL AND list_contains(r.not_for, r.metric) IS NOT TRUE;

CREATE VIEW rounds AS FROM stored_rounds;
