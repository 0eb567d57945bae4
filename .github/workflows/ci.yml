name: CI
on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "0 3 * * 0"
  workflow_dispatch:
permissions:
  contents: read
concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 360
    container:
      image: debian:12
      # The tests make namespaces and mounts, and need an init that reaps the processes which they kill.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run ${{ github.event_name == 'schedule' && '--long' || '' }}
