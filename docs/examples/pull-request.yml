# For a fork of PyTorch, on runners that have xpubuild installed and start empty.
name: XPU build
on:
  pull_request:
  # A pull request can read the cache of its base branch, so that branch must fill one.
  push:
    branches: [main]
permissions:
  contents: read
concurrency:
  group: xpu-${{ github.ref }}
  cancel-in-progress: true
jobs:
  build:
    runs-on: [self-hosted, linux]
    timeout-minutes: 360
    env:
      XPUBUILD_CACHE_DIR: ${{ github.workspace }}/cache
    steps:
      - uses: actions/checkout@v4
        with:
          path: pytorch
          submodules: recursive
      # It makes the cache its own, which must come before anything is put there.
      - run: xpubuild build --fresh --source pytorch --arch pvc,bmg --cache-size 5G --yes --until system
      - uses: actions/cache/restore@v4
        with:
          path: cache/ccache
          key: xpubuild-${{ github.sha }}
          restore-keys: xpubuild-
      - run: xpubuild build --cache-size 5G --yes
      # Also after a failure, so that the next push does not compile it all again.
      - if: always()
        uses: actions/cache/save@v4
        with:
          path: cache/ccache
          key: xpubuild-${{ github.sha }}
      - if: failure()
        run: xpubuild report >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel
          path: work/dist/
