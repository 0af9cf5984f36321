name: Test and publish

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - uses: actions/setup-node@v7
        with:
          node-version-file: _ext/mathjax/package.json
      - run: .ci/run
      - name: Install LaTeX
        run: >-
          sudo apt-get install -y -qq --no-install-recommends
          make texlive-xetex latexmk xindy texlive-latex-extra texlive-latex-recommended
          texlive-fonts-recommended fonts-freefont-otf poppler-utils
      - name: Put the PDF beside the site
        run: |
          python run.py pdf
          .venv/bin/pytest tests/site/test_pdf.py
          cp _build/shrink-and-select.pdf _build/html
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html

  # Publishing does not wait for these, and their failure does not fail the workflow.
  platforms:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest, windows-11-arm, macos-15-intel]
        include:
          - { os: windows-latest, numba: true }
          - { os: macos-latest, numba: true }
    runs-on: ${{ matrix.os }}
    continue-on-error: true
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
          cache: pip
      - uses: actions/setup-node@v7
        with:
          node-version-file: _ext/mathjax/package.json
      - if: matrix.numba
        run: python run.py book
      - name: Run every test
        if: ${{ matrix.numba && !cancelled() }}
        run: python run.py test
        env:
          PYTEST_ADDOPTS: --ignore=tests/site
      - name: Test what runs without numba
        if: ${{ !matrix.numba }}
        run: python run.py test
        env:
          PYTEST_ADDOPTS: >-
            README.md tests/test_platforms.py tests/shrinkage tests/tools/test_run.py

  publish:
    if: github.event_name == 'push'
    needs: test
    runs-on: ubuntu-latest
    concurrency: pages
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v5
