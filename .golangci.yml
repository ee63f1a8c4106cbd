version: "2"
run:
  allow-serial-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - funlen
    - gocognit
    - misspell
    - modernize
    - nolintlint
    - revive
    - rowserrcheck
    - unconvert
  settings:
    funlen: {lines: 100, statements: -1}
    gocognit: {min-complexity: 35}
    misspell: {ignore-rules: [prompty, referens]} # a file extension, and a Swedish spreadsheet error
    nolintlint: {require-explanation: true, require-specific: true}
    # Imports point down through the layers of ARCHITECTURE.md. A layer's rule denies its packages to all files but
    # its own and those of the layers above. So a package that no rule names is in the bottom layer.
    depguard:
      rules:
        layer-entry-points:
          files: [$all, "!$test", &cli "!${base-path}/{cmd,internal/cli}/**"]
          deny: [{pkg: github.com/evigate/evigate/internal/cli, desc: &down imports point down}]
        layer-applications:
          files: [$all, "!$test", *cli, &library "!${base-path}/*.go",
            &applications "!${base-path}/internal/{app,viewer,production,demo}/**"]
          deny:
            - {pkg: github.com/evigate/evigate/internal/app, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/viewer, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/production, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/demo, desc: *down}
        layer-drivers:
          files: [$all, "!$test", *cli, *library, *applications,
            &drivers "!${base-path}/internal/{run,report,explore,calc}/**"]
          deny:
            - {pkg: github.com/evigate/evigate/internal/run, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/report, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/explore, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/calc, desc: *down}
        layer-producers:
          files: [$all, "!$test", *cli, *library, *applications, *drivers,
            &producers "!${base-path}/internal/{verify,judge,capture,importer,otlp,suite/lint}/**"]
          list-mode: lax
          allow: [github.com/evigate/evigate/internal/capture/httpproxy] # in the bottom layer: suite validates its host patterns
          deny:
            - {pkg: github.com/evigate/evigate/internal/verify, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/judge, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/capture, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/importer, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/otlp, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/suite/lint, desc: *down}
        layer-settings:
          files: [$all, "!$test", *cli, *library, *applications, *drivers, *producers,
            &settings "!${base-path}/internal/{suite,llm,fingerprint}/**"]
          deny:
            - {pkg: github.com/evigate/evigate/internal/suite, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/llm, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/fingerprint, desc: *down}
        layer-decisions:
          files: [$all, "!$test", *cli, *library, *applications, *drivers, *producers, *settings,
            "!${base-path}/{gate,metric,ledger,internal/catalog,internal/engine,internal/rule}/**"]
          deny:
            - {pkg: github.com/evigate/evigate/gate, desc: *down}
            - {pkg: github.com/evigate/evigate/metric, desc: *down}
            - {pkg: github.com/evigate/evigate/ledger, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/catalog, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/engine, desc: *down}
            - {pkg: github.com/evigate/evigate/internal/rule, desc: *down}
        root-package:
          files: ["${base-path}/internal/**"]
          deny: [{pkg: github.com/evigate/evigate$, desc: the root package wraps internal/app; import that}]
        no-io:
          files: ["${base-path}/{evidence,stats,trajectory,internal/stats}/**", "!$test"]
          list-mode: lax
          allow:
            - github.com/evigate/evigate/evidence
            - github.com/evigate/evigate/stats
            - github.com/evigate/evigate/internal/bounds
            - github.com/evigate/evigate/internal/problem
            - github.com/evigate/evigate/internal/stats
          deny:
            - {pkg: github.com/evigate/evigate, desc: &no-io "this package does no I/O, directly or through its imports"}
            - {pkg: os, desc: *no-io}
            - {pkg: net, desc: *no-io}
            - {pkg: syscall, desc: *no-io}
            - {pkg: database/sql, desc: *no-io}
        test-helpers:
          files: [$all, "!$test", "!**/{pagetest,importertest}/*.go"]
          deny:
            - {pkg: github.com/evigate/evigate/internal/testenv, desc: &tests-only only tests import it}
            - {pkg: github.com/evigate/evigate/internal/report/page/pagetest, desc: *tests-only}
            - {pkg: github.com/evigate/evigate/internal/importer/importertest, desc: *tests-only}
        cel:
          files: [$all, "!${base-path}/internal/rule/**"]
          deny: [{pkg: cel.dev, desc: only internal/rule imports CEL}]
        river:
          files: [$all, "!${base-path}/internal/run/queue/postgres/**"]
          deny: [{pkg: github.com/riverqueue, desc: only internal/run/queue/postgres imports River}]
  exclusions:
    presets: [std-error-handling]
    paths: [node_modules]
issues: {max-issues-per-linter: 0, max-same-issues: 0}
formatters:
  enable: [gofmt]
