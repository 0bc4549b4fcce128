# A tag such as v0.1.0 publishes archives and wheels for Linux and macOS, and an image, each for both architectures.
# The repository variable IMAGE names the image in GitHub's container registry, in lower case.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: write
  packages: write

jobs:
  binaries:
    strategy:
      matrix:
        include:
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {target: x86_64-apple-darwin, runner: macos-15-intel}
          - {target: aarch64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with: {node-version: 22}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      # On Linux it builds in a container, whose C library is older than the runner's.
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --out dist
          manylinux: "2_28"
          before-script-linux: dnf module install -y nodejs:22
      - run: sudo chown -R "$USER" dist
      - name: Check the wheel, and pack its binary
        run: |
          test "$(wc -c < dist/*.whl)" -lt 60000000
          pip install dist/*.whl
          test "$(luciola --version)" = "luciola ${GITHUB_REF_NAME#v}"
          cp "$(command -v luciola)" .
          tar -czf "dist/luciola-${GITHUB_REF_NAME#v}-$TARGET.tar.gz" luciola LICENSE README.md docs
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.target }}", path: dist}

  image:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    env:
      ARCH: ${{ matrix.arch }}
      TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - run: cargo test --locked --profile quick --config tests/checked.toml
      - name: Build the image, and check that it is of the tag's version
        run: |
          docker build -f deploy/Dockerfile -t luciola .
          test "$(docker run --rm luciola --version)" = "luciola ${GITHUB_REF_NAME#v}"
      - name: Push the image
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker tag luciola "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
          docker push "$IMAGE:${GITHUB_REF_NAME#v}-$ARCH"
        env:
          IMAGE: ${{ vars.IMAGE }}

  publish:
    needs: [binaries, image]
    runs-on: ubuntu-24.04
    env:
      GH_REPO: ${{ github.repository }}
      GH_TOKEN: ${{ github.token }}
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/download-artifact@v4
        with: {merge-multiple: true}
      - name: Join the images under one tag
        run: |
          docker login "${IMAGE%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          tag=$IMAGE:${GITHUB_REF_NAME#v}
          docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
      - name: Publish the binaries
        run: |
          sha256sum -- *.tar.gz *.whl > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes -- *.tar.gz *.whl SHA256SUMS
