# For self-hosted runners that have xpubuild installed, and share the directory that `publish` names.
name: Nightly
on:
  schedule:
    - cron: "0 1 * * *"
  workflow_dispatch:
concurrency: nightly
jobs:
  build:
    runs-on: [self-hosted, linux]
    timeout-minutes: 1200
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - run: xpubuild nightly --matrix matrix.toml --shard ${{ matrix.shard }}/2 --workdir "$HOME/nightly"
