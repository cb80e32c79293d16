name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    container:
      image: python:3.11-bookworm
      options: --security-opt seccomp=unconfined # ThreadSanitizer needs setarch -R
    steps:
      - uses: actions/checkout@v7
      - run: git config --global --add safe.directory "$PWD" && .ci/run

  versions:
    strategy:
      fail-fast: false
      matrix:
        command:
          - tools/check_versions.sh lowest
          - tools/check_versions.sh newest
          - tools/check_versions.sh free-threaded
          - tools/check_installs.sh
    runs-on: ubuntu-latest
    env:
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0 # for the install from a git URL
      - run: pipx install uv
      - run: ${{ matrix.command }}

  workflow:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
      - uses: docker://rhysd/actionlint:1.7.12

  wheels:
    strategy:
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-15-intel, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v7
      - run: pipx run cibuildwheel
      - uses: actions/upload-artifact@v7
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl
