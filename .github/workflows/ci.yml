# Runs .ci/run, which installs what it needs. With no nvcc here, it leaves out the CUDA code.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    runs-on: ubuntu-24.04
    # Its compiler and linters are the versions that the project follows.
    container:
      image: debian:12
      options: --init
    timeout-minutes: 120
    steps:
      - name: Install git, without which the checkout is no repository
        run: apt-get update -qq && apt-get install -qq -y --no-install-recommends git ca-certificates
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
