//! Numbers as C's `printf` writes them.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Notation {
    /// `%f`
    Fixed,
    /// `%e`
    Scientific,
    /// `%g`
    Shortest,
    /// `%g` without dropping the zeros at the end, as under the flag `#`.
    ShortestWithZeros,
}

pub(super) fn float(value: f64, notation: Notation, precision: usize) -> String {
    if !value.is_finite() {
        return format!(
            "{}{}",
            if value.is_sign_negative() { "-" } else { "" },
            if value.is_nan() { "nan" } else { "inf" }
        );
    }
    let scientific = |decimals: usize| {
        let text = format!("{value:.decimals$e}");
        let (mantissa, exponent) = text.split_once('e').unwrap_or_default();
        (mantissa.to_owned(), exponent.parse::<i32>().unwrap_or_default())
    };
    let (mut digits, exponent) = match notation {
        Notation::Fixed => return format!("{value:.precision$}"),
        Notation::Scientific => {
            let (mantissa, exponent) = scientific(precision);
            return format!("{mantissa}e{exponent:+03}");
        }
        _ => match (precision.max(1) as i32, scientific(precision.max(1) - 1)) {
            (count, (_, exponent)) if (-4..count).contains(&exponent) => {
                (format!("{value:.*}", (count - 1 - exponent) as usize), String::new())
            }
            (_, (mantissa, exponent)) => (mantissa, format!("e{exponent:+03}")),
        },
    };
    if notation == Notation::Shortest && digits.contains('.') {
        digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
    }
    digits + &exponent
}

/// Pads a number to `width`, with one of the flags ` `, `+`, `-` and `0`.
pub(super) fn padded(number: &str, flag: Option<u8>, width: usize) -> String {
    let (sign, digits) = match (number.strip_prefix('-'), flag) {
        (Some(digits), _) => ("-", digits),
        (None, Some(b'+')) => ("+", number),
        (None, Some(b' ')) => (" ", number),
        _ => ("", number),
    };
    let gap = width.saturating_sub(sign.len() + digits.len());
    match flag {
        Some(b'-') => [sign, digits, &" ".repeat(gap)].concat(),
        Some(b'0') if digits.starts_with(|first: char| first.is_ascii_digit()) => {
            [sign, &"0".repeat(gap), digits].concat()
        }
        _ => [&" ".repeat(gap), sign, digits].concat(),
    }
}

/// What the flag `#` does to a float: it has a point even if no digit follows.
pub(super) fn with_point(mut number: String) -> String {
    if !number.contains('.') && number.ends_with(|last: char| last.is_ascii_digit()) {
        number.insert(number.find('e').unwrap_or(number.len()), '.');
    }
    number
}
