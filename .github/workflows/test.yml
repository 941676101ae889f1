name: test
on:
  push: {branches: [main]}
  pull_request:
permissions: {contents: read}
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: bash .ci/run
        env: {PIP_NO_CACHE_DIR: "1"}  # PyTorch's wheels would fill the runner's disk twice
