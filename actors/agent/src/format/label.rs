//! Labels are public on some tokens, so ours say nothing about any secret.

/// No valid path holds a colon, so no object of the old layout starts with this.
pub const PREFIX: &str = "hsmop:";
pub const KEY: &str = "hsmop:key";
pub const HEADERS: [&str; 2] = ["hsmop:header:0", "hsmop:header:1"];
pub const BALLAST: [&str; 3] = ["hsmop:ballast:0", "hsmop:ballast:1", "hsmop:ballast:2"];
const BUNDLE: &str = "hsmop:history:";
const PAGE: &str = "hsmop:page:";

/// Pages are numbered in the order of their creation.
pub type PageNumber = u64;

/// The largest that a label spells, which keeps arithmetic on page numbers far from overflow.
pub const MAX_PAGE_NUMBER: PageNumber = (1 << 48) - 1;

pub fn of_page(number: PageNumber) -> String {
    format!("{PAGE}{number:012x}")
}

pub fn page_number(label: &str) -> Option<PageNumber> {
    let number = PageNumber::from_str_radix(label.strip_prefix(PAGE)?, 16).ok()?;
    (number <= MAX_PAGE_NUMBER && of_page(number) == label).then_some(number)
}

pub fn of_bundle(number: u64, part: usize) -> String {
    format!("{BUNDLE}{number:012x}:{part:04x}")
}

pub fn is_of_bundle(label: &str) -> bool {
    label.starts_with(BUNDLE)
}

pub fn bundle_number(label: &str) -> Option<u64> {
    let (number, part) = label.strip_prefix(BUNDLE)?.split_once(':')?;
    let (number, part) = (u64::from_str_radix(number, 16).ok()?, usize::from_str_radix(part, 16).ok()?);
    (number <= MAX_PAGE_NUMBER && of_bundle(number, part) == label).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_has_exactly_one_label_and_it_fits_a_yubihsm() {
        assert_eq!(page_number(&of_page(MAX_PAGE_NUMBER)), Some(MAX_PAGE_NUMBER));
        assert!(of_page(MAX_PAGE_NUMBER).len() <= 40);
        for other in ["hsmop:page:a", "hsmop:page:00000000000A", "hsmop:page:ffffffffffffffff", HEADERS[0]] {
            assert_eq!(page_number(other), None, "{other}");
        }
    }
}
