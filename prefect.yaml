# Deploys evalclimb's flows for one eval to a work pool. See docs/running/unattended.md.
#
#   export EVALCLIMB_EVAL=/path/to/eval.yaml
#   prefect worker start --pool evalclimb --type process    # on a machine that keeps that folder
#   prefect deploy --all --no-prompt
#
# `evalclimb build-eval --prefect-yaml` writes a file like this for your own repository.
name: evalclimb

deployments:
  - name: nightly
    entrypoint: evalclimb.flows.deployed.nightly
    description: Runs every case afresh, and compares the score with earlier nights. It spends at most `budget_usd`.
    tags: [evalclimb]
    work_pool: &pool
      name: evalclimb
      job_variables:
        env:  # No telemetry
          DO_NOT_TRACK: "1"
          PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
          PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS: "false"
    parameters: &eval {eval_path: "{{ $EVALCLIMB_EVAL }}"}
    schedules:
      - {cron: "0 3 * * *", timezone: UTC, slug: nightly}

  - name: hillclimb
    entrypoint: evalclimb.flows.deployed.hillclimb
    description: >-
      Improves the app and says whether to merge. The patch is saved, and never applied.
      It spends at most the lower of `triggered_climb.budget_usd`, which it needs, and any `budget_usd`.
    tags: [evalclimb]
    work_pool: *pool
    parameters: *eval
    triggers:
      - type: event
        name: climb after a nightly alarm
        expect: ["evalclimb.*"]
        match: {prefect.resource.id: "evalclimb.eval.*", evalclimb.climb: wanted}
        parameters: {eval_path: "{{ event.payload.eval_path }}", "yes": true}
      - type: event
        name: climb on request
        expect: [evalclimb.climb-requested]
        match: {prefect.resource.id: evalclimb.eval.default}
        parameters: {"yes": true}

  - name: pipeline
    entrypoint: evalclimb.flows.deployed.pipeline
    description: >-
      Samples, validates the grader, scores the app and climbs. The patch is saved, and never applied.
      It spends at most the lower of `triggered_climb.budget_usd`, which it needs, and any `budget_usd`.
    tags: [evalclimb]
    work_pool: *pool
    parameters: *eval
