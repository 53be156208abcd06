extends RefCounted
## The shortest digits that read back as the same double, which the world hash needs.
##
## The engine's own formatting rounds, or is not always the shortest, and its parsing is not exact.
## So this uses neither.

const _LIMB := 1_000_000_000
## This many digits fit in an integer, and are one more than any double needs.
const _KEPT_DIGITS := 18


## A finite number with no sign, no exponent and no ".0".
static func shortest(number: float) -> String:
	number = absf(number)
	if number < 1e15 and number == floorf(number):
		return str(int(number))
	# A division of exact numbers rounds as a parser does, and no two numbers of up to 15 digits
	# are the same double. So this finds most numbers that a person has typed.
	if number < 1e9 and roundf(number * 1e6) / 1e6 == number:
		return _with_point(roundi(number * 1e6), -6)

	var bits := PackedFloat64Array([number]).to_byte_array().decode_s64(0)
	var fraction := bits & ((1 << 52) - 1)
	var biased := bits >> 52
	if number > 1.0 / 64 and number < 1e15:
		return _shortest_in_64_bits(fraction | (1 << 52), 1075 - biased)
	# The number is `quarters` times two to the `power`. All that lies between the halfway points to
	# its neighbours reads back as it, and those points do too if it is even.
	var quarters := 4 * (fraction | (1 << 52) if biased else fraction)
	var power := maxi(biased, 1) - 1077
	var is_even := fraction % 2 == 0
	var upper := _digits(quarters + 2, power)
	var exact := _digits(quarters, power).lpad(upper.length(), "0")
	var gap := 1 if fraction == 0 and biased > 1 else 2
	var lower := _digits(quarters - gap, power).lpad(upper.length(), "0")

	var low := lower.left(_KEPT_DIGITS).to_int() + int(_is_cut(lower) or not is_even)
	var high := upper.left(_KEPT_DIGITS).to_int() - int(not _is_cut(upper) and not is_even)
	var middle := exact.left(_KEPT_DIGITS).to_int()
	# Of the multiples of the largest power of ten in that range, the nearest is the answer.
	var unit := 1
	while high - high % (unit * 10) >= low:
		unit *= 10
	var rest := middle % unit
	var nearest := middle - rest
	var tie_goes_up := _is_cut(exact) or nearest % (2 * unit) != 0
	var goes_up := 2 * rest > unit or (2 * rest == unit and tie_goes_up)
	if nearest < low or (goes_up and nearest + unit <= high):
		nearest += unit
	return _with_point(nearest, mini(power, 0) + maxi(upper.length() - _KEPT_DIGITS, 0))


## Steele and White's method, for a number that is `mantissa` over two to the `shift` and is neither
## whole nor a power of two. All that is nearer to it than `margin` reads back as it.
static func _shortest_in_64_bits(mantissa: int, shift: int) -> String:
	var unit := 2 << shift
	var digits := mantissa >> shift
	var rest := 2 * mantissa % unit
	var margin := 1
	var exponent := 0
	while rest >= margin and unit - rest >= margin:
		digits = 10 * digits + (10 * rest >> shift + 1)
		rest = 10 * rest % unit
		margin *= 10
		exponent -= 1
	return _with_point(digits + int(2 * rest + digits % 2 > unit), exponent)


## All the digits of `factor` times two to the `power`, without their decimal point.
@warning_ignore("integer_division")
static func _digits(factor: int, power: int) -> String:
	var limbs := PackedInt64Array([factor % _LIMB, factor / _LIMB])
	# To halve a number changes its digits as to multiply it by five does.
	var base := 2 if power > 0 else 5
	for left in range(absi(power), 0, -12):
		var multiplier := roundi(pow(base, mini(left, 12)))
		var carry := 0
		for index in limbs.size():
			carry += limbs[index] * multiplier
			limbs[index] = carry % _LIMB
			carry /= _LIMB
		if carry:
			limbs.append(carry)
	var digits := ""
	for limb in limbs:
		digits = str(limb).lpad(9, "0") + digits
	return digits.lstrip("0")


static func _is_cut(digits: String) -> bool:
	return digits.rstrip("0").length() > _KEPT_DIGITS


static func _with_point(whole: int, exponent: int) -> String:
	if exponent >= 0:
		return str(whole) + "0".repeat(exponent)
	var digits := str(whole).lpad(1 - exponent, "0")
	return digits.insert(digits.length() + exponent, ".").rstrip("0").trim_suffix(".")
