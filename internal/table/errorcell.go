package table

import (
	"regexp"
	"strings"
	"sync"
)

// errorNames are the error values of Excel, Google Sheets and LibreOffice, without the leading # and
// the surrounding punctuation. They are listed, because a pattern would also match text such as #URGENT!.
const errorNames = `NULL|DIV/0|VALUE|REF|NAME|NUM|SPILL|CALC|FIELD|BLOCKED|CONNECT|BUSY|UNKNOWN|PYTHON|EXTERNAL|TIMEOUT|ERROR|` +
	`WERT|BEZUG|ZAHL|ÜBERLAUF|KALK|FEHLER|` + // German
	`NUL|VALEUR|NOM|NOMBRE|PROPAGATION|EPARS|ERREUR|` + // French
	`NULO|VALOR|NOME|NÚM|DESBORDAMIENTO|DESPEJAR|TRANSPOSIÇÃO|ERRO|` + // Spanish and Portuguese
	`NULLO|VALORE|RIF|ESPANSIONE|ERRORE|` + // Italian
	`LEEG|DEEL/0|DELING\.DOOR\.0|WAARDE|VERW|NAAM|GETAL|OVERLOOP|` + // Dutch
	`SKÄRNING|DIVISION/0|VÄRDEFEL|REFERENS|NAMN|OGILTIGT|VÆRDI|REFERENCE|NAVN|VERDI|` + // Swedish, Danish and Norwegian
	`TYHJÄ|JAKO/0|ARVO|VIITTAUS|NIMI|LUKU|PUUTTUU|` + // Finnish
	`ZERO|DZIEL/0|ARG|ADR|NAZWA|LICZBA|` + // Polish
	`DĚLENÍ_NULOU|HODNOTA|ODKAZ|NÁZEV|ČÍSLO|` + // Czech
	`NULLA|ZÉRÓOSZTÓ|ÉRTÉK|HIV|NÉV|SZÁM|` + // Hungarian
	`BOŞ|SAYI/0|BÖL/0|DEĞER|BAŞV|AD|SAYI|` + // Turkish
	`ПУСТО|ДЕЛ/0|ЗНАЧ|ССЫЛКА|ИМЯ|ЧИСЛО|ПЕРЕНОС` // Russian

// unavailableNames are the localized forms of #N/A, which has no closing punctuation.
const unavailableNames = `N/A|NV|N/D|N/B|I/T|SAKNAS|NENÍ_K_DISPOZICI|HIÁNYZIK|YOK|Н/Д|Δ/Υ|GETTING_DATA`

// getErrorPattern also matches LibreOffice's numbered errors, and the #### of a column that is too narrow.
var getErrorPattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)^(?:#[¡¿]?(?:` + errorNames + `) ?[!?]|#(?:` + unavailableNames + `)!?|#{4,}|` +
		`(?-i:Err|Fehler|Erro|Errore|Fout|Błąd|Ошибка)[ \x{a0}]?:[57]\d\d)$`)
})

// isErrorValue reports whether cell is a spreadsheet's error value.
func isErrorValue(cell string) bool {
	const maxErrorBytes = 32
	if cell == "" || len(cell) > maxErrorBytes || cell[0] != '#' && strings.LastIndexByte(cell, ':') != len(cell)-len(":502") {
		return false
	}
	return getErrorPattern().MatchString(cell)
}

// RejectErrorValue returns an error that names the cell if it is a spreadsheet's error value, such as #REF!.
func (r Row) RejectErrorValue(col int) error {
	if !isErrorValue(r.GetText(col)) {
		return nil
	}
	return r.NewCellError(col, "is a spreadsheet error, not a value", "correct the formula and export the table again, or leave the cell empty")
}
