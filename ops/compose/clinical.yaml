# Gives the tagger its HTTP port, the site's rules and a surrogate key. See docs/deployment.md.
services:
  tagger:
    environment:
      FINER_TAGGER_HTTP_LISTEN: "0.0.0.0:8080"
      FINER_TAGGER_RULES: /etc/finer/site/rules.toml
      FINER_TAGGER_SURROGATE_KEY: /etc/finer/site/surrogate.key
    ports: ["8080:8080"]
    volumes: ["./site:/etc/finer/site:ro"]
