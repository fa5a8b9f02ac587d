# Copy to .github/workflows/evals.yaml. Give eval.yaml a `remote`, and set the secrets below. See docs/running/ci.md.
name: evals

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "0 3 * * *"
  workflow_dispatch: # "Run workflow" on main accepts its score as the new level

permissions:
  contents: read

# A new run cancels a queued one of its group. So only the runs of one pull request share a group, and they take turns.
concurrency:
  group: evals-${{ github.event_name }}-${{ github.event.pull_request.number || github.run_id }}

jobs:
  evals:
    # A fork's pull request gets no secrets.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # `verdict` and the accepted level need earlier commits
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt # with evalclimb[remote] in it

      # This stops the job before it spends anything, if the eval has no remote or cannot reach it.
      - name: Fetch the shared history
        run: evalclimb sync eval.yaml
        env: &secrets
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          AWS_ACCESS_KEY_ID: ${{ secrets.EVALS_AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.EVALS_AWS_SECRET_ACCESS_KEY }}
          AWS_REGION: us-east-1

      # HEAD is the pull request merged into its base, and HEAD^1 is that base, however far main has moved since.
      - name: Judge the change against its base
        if: github.event_name == 'pull_request'
        run: evalclimb verdict eval.yaml --against HEAD^1 --no-regression --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
        env: *secrets

      # The first run sets the level, and a proven gain raises it.
      - name: Hold main against the accepted level
        if: github.event_name == 'push'
        run: evalclimb baseline eval.yaml --min-score 0.8 --no-regression --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
        env: *secrets

      - name: Accept the score of main
        if: github.event_name == 'workflow_dispatch'
        run: evalclimb baseline eval.yaml --accept --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
        env: *secrets

      - name: Hold tonight against earlier nights and the accepted level
        if: github.event_name == 'schedule'
        run: evalclimb nightly eval.yaml --no-regression --junit junit.xml --markdown "$GITHUB_STEP_SUMMARY"
        env: *secrets

      # The runner's disk goes with the job, so a run that was not sent must not go unnoticed.
      - name: Check that the run was shared
        if: ${{ !cancelled() }}
        run: evalclimb sync eval.yaml
        env: *secrets

      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: junit
          path: junit.xml
