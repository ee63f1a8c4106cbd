// Package page contains what all HTML pages share: the layout, the stylesheet and the charts.
//
// A page is one self-contained document. Its content security policy allows only its own stylesheet
// and script, by hash: no style attributes and no inline handlers. Geometry therefore uses SVG
// attributes, and behaviour uses the data attributes that base.js reads.
package page

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/evigate/evigate/internal/escape"
	"github.com/evigate/evigate/internal/textfmt"
	"github.com/evigate/evigate/internal/version"
)

//go:embed base
var baseFiles embed.FS

// Page is one document.
type Page struct {
	Title string
	// Home is the URL of the logo link, or empty for no link.
	Home string
	Nav  []Link
	// Template is the name of the content template, which is executed with Data.
	Template string
	Data     any
	// Refresh, if not 0, is the interval at which a served page reloads its content.
	Refresh time.Duration
}

// Link is an entry of the navigation.
type Link struct {
	Text, URL string
	Current   bool
}

// TemplateSet contains the base templates, styles and scripts, and those of other packages. It is safe for
// concurrent use.
type TemplateSet struct {
	templates *template.Template
	style     template.CSS
	script    template.JS
	policy    string
}

// New parses the .html, .css and .js files in the top-level directories of files, and panics if a
// template is invalid. Call it through sync.OnceValue, so that it does not delay start-up.
//
// In addition to funcs, templates can call formatCount and pluralize.
func New(funcs template.FuncMap, files ...fs.FS) *TemplateSet {
	k := &TemplateSet{script: `"use strict";`, templates: template.New("").Funcs(template.FuncMap{
		"formatCount": textfmt.FormatCount,
		"pluralize":   textfmt.Pluralize,
	}).Funcs(funcs)}
	for _, set := range append([]fs.FS{baseFiles}, files...) {
		template.Must(k.templates.ParseFS(set, "*/*.html"))
		k.style += template.CSS(concatenateFiles(set, "*/*.css"))
		k.script += template.JS(concatenateFiles(set, "*/*.js"))
	}
	k.policy = fmt.Sprintf("default-src 'none'; style-src '%s'; script-src '%s'; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'",
		computeCSPHash(string(k.style)), computeCSPHash(string(k.script)))
	return k
}

func concatenateFiles(files fs.FS, pattern string) string {
	var all strings.Builder
	names, _ := fs.Glob(files, pattern) // the pattern is valid
	for _, name := range names {
		text, _ := fs.ReadFile(files, name) // an embedded file is always readable
		all.Write(text)
	}
	// A browser normalizes the line endings of a Windows checkout before it computes the hash.
	return strings.ReplaceAll(all.String(), "\r\n", "\n")
}

func computeCSPHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "sha256-" + base64.StdEncoding.EncodeToString(sum[:])
}

// Lookup returns the template with this name, or nil. Tests use it to type-check templates.
func (k *TemplateSet) Lookup(name string) *template.Template { return k.templates.Lookup(name) }

// RenderFragment executes the template name with data, without the layout.
func (k *TemplateSet) RenderFragment(name string, data any) (template.HTML, error) {
	var b strings.Builder
	err := k.templates.ExecuteTemplate(&b, name, data)
	return template.HTML(escape.ReplaceInvisible(b.String())), err
}

// Write writes p as a complete document.
func (k *TemplateSet) Write(w io.Writer, p Page) error {
	content, err := k.RenderFragment(p.Template, p.Data)
	if err != nil {
		return err
	}
	p.Title = escape.ReplaceInvisible(p.Title)
	return k.templates.ExecuteTemplate(w, "layout", map[string]any{
		"Page": p, "Content": content, "Style": k.style, "Script": k.script, "Policy": k.policy, "Version": version.String(),
	})
}

// Serve writes p as an HTTP response.
func (k *TemplateSet) Serve(w http.ResponseWriter, status int, p Page) {
	var b bytes.Buffer
	if err := k.Write(&b, p); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	h := w.Header()
	h.Set("Content-Type", "text/html; charset=utf-8")
	h.Set("Content-Security-Policy", k.policy+"; frame-ancestors 'none'")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-cache")
	w.WriteHeader(status)
	_, _ = b.WriteTo(w) // an error means that the client has disconnected
}
