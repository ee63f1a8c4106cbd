# CONTRIBUTING.md describes these targets.

PACKAGES ?= ./...
GOLANGCI_LINT ?= go tool -modfile=.ci/tools/go.mod golangci-lint

.PHONY: test test-short lint

test:
	go test -timeout 20m $(TESTFLAGS) $(PACKAGES)

# Linking takes longer than the short tests, and go test relinks every binary unless -o stores it.
# -o requires unique package names, so the Nth package of each name goes in batch N.
# e2e and bench have no short tests.
test-short:
	@packages=$$(go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' $(PACKAGES)) && echo "$$packages" \
		| awk -F/ '!/\/(e2e|bench)$$/ { n = ++count[$$NF]; batch[n] = batch[n] " " $$0 } END { for (n in batch) print "-o .cache/test/" n "/" batch[n] }' \
		| xargs -L1 go test -short -vet=off -ldflags='-s -w' $(TESTFLAGS)

# golangci-lint includes gofmt and go vet.
lint:
	go mod tidy -diff
	go -C .ci/tools run ./typecheck "$(CURDIR)" darwin/arm64 windows/amd64
	$(GOLANGCI_LINT) run ./...
