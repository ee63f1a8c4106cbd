package rule

import (
	"fmt"
	"slices"

	"cel.dev/cel-go/common/operators"
	"cel.dev/cel-go/common/types"
	"cel.dev/cel-go/common/types/ref"
	"cel.dev/cel-go/common/types/traits"
	"cel.dev/cel-go/interpreter"
)

// In standard CEL, values of different types are unequal, so `!rows.exists(r, r.deleted == true)` is
// true where deleted is 1. The comparisons in this file return an error for such a pair.

// strictComparisons replaces each CEL function whose result depends on equality.
var strictComparisons = map[string]func(a, b ref.Val) ref.Val{
	operators.Equals:    compareValues,
	operators.NotEquals: func(a, b ref.Val) ref.Val { return negateResult(compareValues(a, b)) },
	operators.In:        func(a, b ref.Val) ref.Val { return containsValue(b, a) },
	"sets.contains":     containsAll,
	"hasAll":            containsAll,
	"hasOnly":           func(a, b ref.Val) ref.Val { return containsAll(b, a) },
	"sets.intersects":   containsAny,
	"hasAny":            containsAny,
	"sets.equivalent":   compareSets,
	"hasExactly":        compareSets,
}

func useStrictComparison(node interpreter.InterpretableV2) (interpreter.InterpretableV2, error) {
	call, ok := node.(interpreter.InterpretableCall)
	if !ok {
		return node, nil
	}
	compare := strictComparisons[call.Function()]
	if compare == nil || len(call.Args()) != 2 {
		return node, nil
	}
	overload := call.OverloadID() // it selects the cost model
	if _, isConstant := call.Args()[1].(interpreter.InterpretableConst); isConstant && call.Function() == operators.In {
		overload = "" // the optimizer would replace this call with a set lookup that ignores types
	}
	return interpreter.NewCall(call.ID(), call.Function(), overload, call.Args(), func(args ...ref.Val) ref.Val {
		return compare(args[0], args[1])
	}), nil
}

// getTypeFamily returns a name that is equal for two types whose values can be compared.
func getTypeFamily(value ref.Val) string {
	switch value.(type) {
	case types.Int, types.Uint, types.Double:
		return "number"
	}
	return value.Type().TypeName()
}

// TypeMismatchError is the error of a comparison between values of different types.
type TypeMismatchError struct{ LeftType, RightType, Remedy string }

func (e *TypeMismatchError) Error() string {
	return fmt.Sprintf("cannot compare %s with %s; %s", e.LeftType, e.RightType, e.Remedy)
}

func newMismatchError(a, b ref.Val) ref.Val {
	families := []string{getTypeFamily(a), getTypeFamily(b)}
	involves := func(family string) bool { return slices.Contains(families, family) }
	remedy := "convert one side, or test the type first, as in type(x) == string && x == 'a'"
	switch {
	case involves("string") && involves("number"):
		remedy = "convert one side with string(x) or double(x), or with numbers(x)[0] for text such as $25.00"
	case involves("bool") && involves("number"):
		remedy = "compare the number with 1 or 0, or accept both types with string(x) in ['true', '1']"
	case involves("bool") && involves("string"):
		remedy = "compare as text, as in string(x) == 'true'"
	case involves("string") && (involves("map") || involves("list")):
		remedy = "parse JSON text with parseJSON(x), or select one member or item"
	}
	return types.WrapErr(&TypeMismatchError{a.Type().TypeName(), b.Type().TypeName(), remedy})
}

func negateResult(result ref.Val) ref.Val {
	if value, ok := result.(types.Bool); ok {
		return !value
	}
	return result
}

// testAny is CEL's exists: true if test is true of an item, otherwise the first error, otherwise false.
func testAny(items traits.Iterable, test func(item ref.Val) ref.Val) ref.Val {
	var result ref.Val = types.False
	for iterator := items.Iterator(); iterator.HasNext() == types.True; {
		if outcome := test(iterator.Next()); outcome == types.True {
			return outcome
		} else if result == types.False {
			result = outcome
		}
	}
	return result
}

// testAll is CEL's all: false if test is false of an item, otherwise the first error, otherwise true.
func testAll(items traits.Iterable, test func(item ref.Val) ref.Val) ref.Val {
	return negateResult(testAny(items, func(item ref.Val) ref.Val { return negateResult(test(item)) }))
}

// compareValues returns true, false or an error. Null compares with every type. Lists and maps are
// unequal if any comparable part differs, whatever the types of their other parts.
func compareValues(a, b ref.Val) ref.Val {
	switch {
	case types.IsError(a):
		return a
	case types.IsError(b):
		return b
	case a.Type() == types.NullType || b.Type() == types.NullType:
		return types.Bool(a.Type() == b.Type())
	case getTypeFamily(a) != getTypeFamily(b):
		return newMismatchError(a, b)
	}
	switch left := a.(type) {
	case traits.Lister:
		if right, ok := b.(traits.Lister); ok {
			return compareLists(left, right)
		}
	case traits.Mapper:
		if right, ok := b.(traits.Mapper); ok {
			return compareMaps(left, right)
		}
	case *types.Optional:
		if right, ok := b.(*types.Optional); ok && left.HasValue() && right.HasValue() {
			return compareValues(left.GetValue(), right.GetValue())
		}
	}
	return a.Equal(b)
}

func compareLists(a, b traits.Lister) ref.Val {
	if a.Size() != b.Size() {
		return types.False
	}
	others := b.Iterator()
	return testAll(a, func(item ref.Val) ref.Val { return compareValues(item, others.Next()) })
}

func compareMaps(a, b traits.Mapper) ref.Val {
	if a.Size() != b.Size() {
		return types.False
	}
	var firstError *types.Err // by message, since the iteration order of a map is random
	for iterator := a.Iterator(); iterator.HasNext() == types.True; {
		key := iterator.Next()
		result := containsKey(b, key)
		if result == types.True {
			result = compareValues(a.Get(key), b.Get(key))
		}
		if result == types.False {
			return result
		}
		if err, ok := result.(*types.Err); ok && (firstError == nil || err.Error() < firstError.Error()) {
			firstError = err
		}
	}
	if firstError != nil {
		return firstError
	}
	return types.True
}

// containsKey returns an error where object has keys, and none of them is comparable with key.
func containsKey(object traits.Mapper, key ref.Val) ref.Val {
	if _, found := object.Find(key); found {
		return types.True
	}
	if key.Type() == types.NullType {
		return types.False
	}
	var result ref.Val = types.False
	for iterator := object.Iterator(); iterator.HasNext() == types.True; {
		other := iterator.Next()
		if getTypeFamily(other) == getTypeFamily(key) {
			return types.False
		} else if result == types.False {
			result = newMismatchError(key, other)
		}
	}
	return result
}

func containsValue(container, value ref.Val) ref.Val {
	switch items := container.(type) {
	case traits.Lister:
		return testAny(items, func(item ref.Val) ref.Val { return compareValues(value, item) })
	case traits.Mapper:
		return containsKey(items, value)
	}
	return types.NewErr("cannot search %s for %s; in needs a list or a map, and text needs contains",
		container.Type().TypeName(), value.Type().TypeName())
}

func testMembers(list, members ref.Val, quantifier func(traits.Iterable, func(ref.Val) ref.Val) ref.Val) ref.Val {
	items, ok := members.(traits.Lister)
	if _, isList := list.(traits.Lister); !ok || !isList {
		return types.NewErr("a set function needs two lists, got %s and %s", list.Type().TypeName(), members.Type().TypeName())
	}
	return quantifier(items, func(item ref.Val) ref.Val { return containsValue(list, item) })
}

func containsAll(list, members ref.Val) ref.Val { return testMembers(list, members, testAll) }

func containsAny(list, members ref.Val) ref.Val { return testMembers(list, members, testAny) }

func compareSets(a, b ref.Val) ref.Val {
	forward, backward := containsAll(a, b), containsAll(b, a)
	if forward == types.True || backward == types.False {
		return backward
	}
	return forward
}

// FindTypeMismatch takes the items that each of two multisets has and the other lacks, as [SubtractMultiset]
// returns them. It returns an error if the multisets could be equal after a type conversion.
func FindTypeMismatch(a, b []any) error {
	const maxComparedItems = 64 // bounds the search to linear time; a larger list is not reported as unequal
	if len(a) != len(b) {
		return nil
	}
	toValue := types.DefaultTypeAdapter.NativeToValue
	var mismatch error
	for _, item := range a[:min(len(a), maxComparedItems)] {
		err, ok := containsValue(toValue(b), toValue(item)).(*types.Err)
		if !ok {
			return nil
		} else if mismatch == nil {
			mismatch = err
		}
	}
	return mismatch
}
