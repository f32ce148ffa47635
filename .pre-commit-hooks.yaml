- id: herdguard-audit
  name: herdguard audit
  description: Find dangerous retry code and settings. Needs herdguard on the PATH.
  entry: herdguard audit
  language: system
  files: '(\.(py|[cm]?[jt]s|[jt]sx|go|ya?ml|json|toml|properties|env)|(^|/)\.env\.[^/]+)$'
  exclude: '(\.min\.js|\.d\.[cm]?ts|-lock\.(json|yaml))$|(^|/)(node_modules|vendor)/'
  require_serial: true
