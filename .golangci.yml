version: "2"
run:
  timeout: 15m
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - ginkgolinter
    - gocritic
    - gocyclo
    - intrange
    - misspell
    - modernize
    - nakedret
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # An adopter who imports one package must not link test code or another feature.
    depguard:
      rules:
        library:
          files: ["${base-path}/pkg/**", "${base-path}/internal/**", "!${base-path}/pkg/tenuretest/**", "!${base-path}/internal/testing/**", "!$test"]
          deny:
            - {pkg: github.com/tenure-operator/tenure/internal/testing, desc: it is only for tests and the demo}
            - {pkg: github.com/tenure-operator/tenure/pkg/tenuretest, desc: it is only for tests}
            - {pkg: github.com/tenure-operator/tenure/internal/controlplane, desc: it is only for tests}
        tenuretest:
          files: ["${base-path}/pkg/tenuretest/**", "!$test"]
          deny:
            - {pkg: github.com/tenure-operator/tenure/internal/testing, desc: "adopters import tenuretest, and it is only for Tenure's own tests"}
        shared:
          files: ["${base-path}/internal/**", "!${base-path}/internal/testing/**", "!$test"]
          deny:
            - {pkg: github.com/tenure-operator/tenure/pkg, desc: "the feature packages import shared code, never the reverse"}
        await:
          list-mode: lax
          files: ["${base-path}/pkg/await/**", "!$test"]
          allow: [github.com/tenure-operator/tenure/pkg/await]
          deny: &otherFeatures
            - {pkg: github.com/tenure-operator/tenure/pkg, desc: feature packages never import one another; share code through internal/}
        nsselector:
          list-mode: lax
          files: ["${base-path}/pkg/nsselector/**", "!$test"]
          allow: [github.com/tenure-operator/tenure/pkg/nsselector]
          deny: *otherFeatures
        peering:
          list-mode: lax
          files: ["${base-path}/pkg/peering/**", "!$test"]
          allow: [github.com/tenure-operator/tenure/pkg/peering]
          deny: *otherFeatures
        timers:
          list-mode: lax
          files: ["${base-path}/pkg/timers/**", "!$test"]
          allow: [github.com/tenure-operator/tenure/pkg/timers]
          deny: *otherFeatures
        tokensource:
          list-mode: lax
          files: ["${base-path}/pkg/tokensource/**", "!$test"]
          allow: [github.com/tenure-operator/tenure/pkg/tokensource]
          deny: *otherFeatures
    ginkgolinter:
      forbid-focus-container: true
    gocyclo:
      min-complexity: 25
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      enable-default-rules: true
      rules:
        - name: dot-imports
          arguments:
            - allowedPackages: [github.com/onsi/ginkgo/v2, github.com/onsi/gomega, github.com/onsi/gomega/gstruct]
  exclusions:
    generated: strict
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tenure-operator/tenure]
