//! Characters and their properties.

use std::ops::Range;
use std::sync::LazyLock;

use regex_syntax::hir::{Class, HirKind};
use tfgraph_graph_ir::Tensor;
use tfgraph_kernels::{Site, kernel};

use crate::Made;

/// The codes of ISO 15924, in the order of the numbers that ICU gives them.
const SCRIPT_CODES: &str = "Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani \
    Hang Hebr Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt Cans \
    Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar Sylo Talu Tfng Xpeo Bali Batk \
    Blis Brah Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds Java Kali Latf Latg Lepc Lina Mand Maya Mero \
    Nkoo Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn Teng Vaii Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck \
    Rjng Saur Sgnw Sund Moon Mtei Armi Avst Cakm Kore Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu Nkgb \
    Sarb Bass Dupl Elba Gran Kpel Loma Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr Tang Wole \
    Hluw Khoj Tirh Aghb Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm Soyo Zanb Dogr \
    Gong Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm Aran Gara \
    Gukh Krai Onao Sunu Todr Tutg";
const UNKNOWN_SCRIPT: i32 = 103;
const INVALID_SCRIPT: i32 = -1;

/// Ranges of code points, in order, each with a number.
struct Property(Vec<(u32, u32, i32)>);

impl Property {
    /// Numbers the classes, which are written as in a regular expression. One that Unicode lacks is empty.
    fn of(classes: impl IntoIterator<Item = String>) -> Self {
        let mut ranges = Vec::new();
        for (number, class) in (0..).zip(classes) {
            if let Ok(HirKind::Class(Class::Unicode(class))) = regex_syntax::parse(&class).map(|hir| hir.into_kind()) {
                ranges.extend(class.iter().map(|range| (range.start().into(), range.end().into(), number)));
            }
        }
        ranges.sort_unstable();
        Self(ranges)
    }

    fn get(&self, point: u32) -> Option<i32> {
        let &(start, _, number) = self.0.get(self.0.partition_point(|&(_, end, _)| end < point))?;
        (start <= point).then_some(number)
    }
}

/// ICU's number for the script of a code point.
pub(crate) fn script(point: i32) -> i32 {
    static SCRIPTS: LazyLock<Property> =
        LazyLock::new(|| Property::of(SCRIPT_CODES.split_ascii_whitespace().map(|code| format!(r"\p{{sc={code}}}"))));
    match u32::try_from(point) {
        Ok(point) if point <= char::MAX.into() => SCRIPTS.get(point).unwrap_or(UNKNOWN_SCRIPT),
        _ => INVALID_SCRIPT,
    }
}

pub(crate) fn scripts(_: &Site<'_>) -> Made {
    kernel(|_, inputs| Tensor::from_vec(inputs[0].shape(), inputs[0].as_slice()?.iter().copied().map(script).collect()))
}

pub(crate) fn is_ignorable(letter: char) -> bool {
    static IGNORABLE: LazyLock<Property> = LazyLock::new(|| Property::of([r"\p{Default_Ignorable_Code_Point}".into()]));
    IGNORABLE.get(letter.into()).is_some()
}

/// Whether BERT takes it as a word of its own: punctuation, and Chinese characters.
pub(crate) fn stands_alone(letter: char) -> bool {
    const CLASS: &str = r"[\p{P}\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}\x{2A700}-\x{2CEAF}\x{2F800}-\x{2FA1F}]";
    static ALONE: LazyLock<Property> = LazyLock::new(|| Property::of([CLASS.into()]));
    if letter.is_ascii() { letter.is_ascii_punctuation() } else { ALONE.get(letter.into()).is_some() }
}

/// Each character with its bytes. A run of bytes that is the start of no character, or only a start, is none.
pub(crate) fn letters(text: &[u8]) -> impl Iterator<Item = (Range<usize>, Option<char>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (len, letter) = first_letter(&text[at..])?;
        at += len;
        Some((at - len..at, letter))
    })
}

pub(crate) fn first_letter(text: &[u8]) -> Option<(usize, Option<char>)> {
    if text.first()?.is_ascii() {
        return Some((1, Some(text[0].into())));
    }
    let chunk = text[..text.len().min(4)].utf8_chunks().next()?;
    let letter = chunk.valid().chars().next();
    Some((letter.map_or(chunk.invalid().len(), char::len_utf8), letter))
}
