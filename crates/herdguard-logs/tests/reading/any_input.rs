//! No log can cause a panic or lose count of its lines.

use proptest::prelude::*;

use crate::read;

const PIECES: &str = "2026-04-11~T~09:41:07~23:59:60~9:00:00~.~,250~.123456789~Z~ +0300~-14~ PM~\
    04/13/2026 ~1.2.2026 ~Feb 29 ~Dec 31 ~11/Apr/2026:~1971-01-01 ~2199-12-31 ~9223372036854775807~1775865600~ ~ ~\n~\n~\r~\
    [~]~] \"~\"~'~\\~{\"~\":~}~=~:~/~://~?~&~@~#~é~\u{202e}~\x1b[~\x1b~| ~GET ~http~503~retry ~in ~\
    delay~attempt~order_id~_id~uri~status~msg~log~time~url~Task ~timeout~x~[pod/~,~\t~#Fields: ~date~[{\"~ - 0/0/0/4/5 ";

fn piece() -> impl Strategy<Value = &'static str> {
    prop::sample::select(PIECES.split('~').collect::<Vec<_>>())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_mix_of_log_syntax_is_read(pieces in prop::collection::vec(piece(), 0..300)) {
        let text = pieces.concat();
        if let Ok(report) = read(text.as_bytes()) {
            let lines = text.split(['\n', '\r']).filter(|line| !line.trim_ascii().is_empty());
            // A document counts its records, and a table leaves out its header.
            let is_document = text.trim_ascii_start().starts_with(['{', '[']);
            if !is_document && !matches!(report.files[0].format, Some("csv" | "tsv" | "w3c")) {
                prop_assert_eq!(report.lines.total, lines.count() as u64);
            }
            prop_assert_eq!(report.lines.total, report.lines.used + report.lines.unused);
        }
    }
}
