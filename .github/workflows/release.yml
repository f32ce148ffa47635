# Builds the packages and keeps them as artifacts of the run. It publishes nothing, and its token
# cannot write.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  binary:
    name: Binary and wheel for ${{ matrix.target }}
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the glibc that it was built with, and Debian 12's is older than the runners'.
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, container: "rust:1.95-bookworm"}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, container: "rust:1.95-bookworm"}
          - {target: aarch64-apple-darwin, runner: macos-15}
          - {target: x86_64-apple-darwin, runner: macos-15-intel}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Install npm and Python
        if: runner.os == 'Linux'
        run: |
          apt-get update
          apt-get install -y --no-install-recommends npm python3-venv

      - name: Install Rust
        if: runner.os == 'macOS'
        run: |
          rustup toolchain install 1.95 --profile minimal
          rustup default 1.95

      - name: Build the wheel
        run: |
          python3 -m venv .venv
          .venv/bin/pip install --constraint requirements-dev.txt maturin
          scripts/build-wheel --release --target "$TARGET" --out dist

      # The archive keeps the binary's mode, which an artifact would lose.
      - name: Put the wheel's binary and notices in an archive
        run: |
          python3 -m zipfile --extract dist/*.whl "$RUNNER_TEMP/wheel"
          folder=$RUNNER_TEMP/herdguard-$TARGET
          mkdir "$folder"
          install "$RUNNER_TEMP"/wheel/*.data/scripts/herdguard "$folder"
          cp LICENSE-* "$RUNNER_TEMP"/wheel/*.data/data/share/doc/herdguard/* "$folder"
          tar -czf "dist/herdguard-$TARGET.tar.gz" -C "$RUNNER_TEMP" "herdguard-$TARGET"

      - name: Play the demo with that binary
        run: |
          cd "$RUNNER_TEMP"
          "herdguard-$TARGET/herdguard" demo --duration 10s --port 0

      - uses: actions/upload-artifact@v7
        with:
          name: herdguard-${{ matrix.target }}
          path: dist
          if-no-files-found: error

  image:
    name: Image for ${{ matrix.architecture }}
    strategy:
      fail-fast: false
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Build the image
        run: docker build --file deploy/Dockerfile --tag herdguard .

      - name: Check that it runs and has the notices
        run: |
          docker run --rm herdguard --version
          docker run --rm --entrypoint grep herdguard -q aws-lc /usr/share/doc/herdguard/THIRD-PARTY-NOTICES.txt

      - name: Save it
        run: docker save herdguard | gzip >herdguard-image.tar.gz

      - uses: actions/upload-artifact@v7
        with:
          name: herdguard-image-${{ matrix.architecture }}
          path: herdguard-image.tar.gz
          if-no-files-found: error
