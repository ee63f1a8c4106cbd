package evidence

import (
	"reflect"
	"strings"
)

// Clone returns a deep copy of r. It shares no memory with r, including string data.
func (r *Record) Clone() *Record {
	c := *r
	deepCopy(reflect.ValueOf(&c).Elem())
	return &c
}

// deepCopy replaces everything that v references with a copy. It uses reflection so that it covers new fields.
func deepCopy(v reflect.Value) {
	if v.Kind() != reflect.Struct && v.IsZero() {
		return
	}
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
	case reflect.Pointer:
		c := reflect.New(v.Type().Elem())
		c.Elem().Set(v.Elem())
		deepCopy(c.Elem())
		v.Set(c)
	case reflect.Slice:
		c := reflect.MakeSlice(v.Type(), v.Len(), v.Len())
		reflect.Copy(c, v)
		if v.Type().Elem().Kind() != reflect.Uint8 {
			for i := range c.Len() {
				deepCopy(c.Index(i))
			}
		}
		v.Set(c)
	case reflect.Map:
		c := make(map[string]string, v.Len())
		for key, value := range v.Seq2() {
			c[strings.Clone(key.String())] = strings.Clone(value.String())
		}
		v.Set(reflect.ValueOf(c))
	case reflect.Struct:
		for _, field := range v.Fields() {
			deepCopy(field)
		}
	default:
	}
}
