site_name: bayeshmm
site_description: Hidden Markov models by maximum likelihood, MAP and Bayes
strict: true
# Pages then open straight from the disk too. Only the search needs a server.
use_directory_urls: false
exclude_docs: |
  tools/*.py
  __pycache__/
watch: [README.md, CHANGELOG.md, bayeshmm, models, notebooks]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Web fonts would come from another host.
  palette:
    primary: custom
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
extra_css: [tools/style.css]

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences

hooks: [docs/tools/pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/tools/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

# A folder stands for the pages that docs/tools/pages.py makes for it.
nav:
  - Home: index.md
  - Basics:
      - The model: model.md
      - Data: data.md
      - Families: families.md
      - Priors: priors.md
  - Fitting:
      - Choosing an estimator: estimators.md
      - Diagnostics: diagnostics.md
      - Variational Bayes: variational.md
  - After the fit:
      - Dwell times: dynamics.md
      - Predictions and backtests: forecasting.md
      - Checking a model: checking.md
      - Comparing models: selection.md
      - Plots: plots.md
      - Saving: saving.md
  - Richer models:
      - Regression: regression.md
      - Covariates on transitions: covariates.md
      - Covariates on any parameter: terms.md
      - Pooling: pooling.md
      - Constraints: constraints.md
      - Continuous time: rates.md
      - Stays of any length: stays.md
      - Classes of sequences: classes.md
      - Your own family: extending.md
      - Your own NumPyro model: numpyro.md
  - Simpler models:
      - Chains and mixtures: relatives.md
      - Hypotheses: hypotheses.md
      - Bayesian networks: networks.md
  - Coming from:
      - R or statsmodels: other-packages.md
      - hmmlearn: hmmlearn.md
  - Notebooks: notebooks/
  - Scripts: models/
  - API reference: reference/
  - Limits, speed and checks:
      - Limits and running: limits.md
      - Performance: performance.md
      - Benchmark results: benchmarks/results.md
      - Validation: validation.md
  - For developers:
      - Architecture: architecture.md
      - Published answers: reference-data.md
  - Changelog: changelog.md
