package table

import "testing"

func TestErrorValuesAreRecognized(t *testing.T) {
	for expected, cells := range map[bool][]string{
		true: {"#N/A", "#n/a", "#REF!", "#DIV/0!", "#NAME?", "#SPILL!", "#ERROR!", "Err:502", "Err :511", "Fehler:522", "#NV", "#WERT!",
			"#¡VALOR!", "#¿NOMBRE?", "#VALEUR !", "#ДЕЛ/0!", "#Н/Д", "########"},
		false: {"", "N/A", "#", "###", "#1", "#123456", "#URGENT!", "#ad", "#REF", "Fix the #REF! in B2", "Error:502", "ERR:502", "10:502", "abc"},
	} {
		for _, cell := range cells {
			if isErrorValue(cell) != expected {
				t.Errorf("isErrorValue(%q): expected %v", cell, expected)
			}
		}
	}
}
