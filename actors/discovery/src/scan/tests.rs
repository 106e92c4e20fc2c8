use std::fs;

use hsm_proto::discovery::UsbSelector;
use tempfile::TempDir;

use super::*;

const PICO: (&str, &str) = ("2e8a", "10fd");
const NITROKEY: (&str, &str) = ("20a0", "4230");
const KEYBOARD: (&str, &str) = ("046d", "c31c");

struct Node(TempDir);

impl Node {
    fn new() -> Self {
        let node = Self(tempfile::Builder::new().prefix("node[1]").tempdir().unwrap());
        node.directory("sys/bus/usb/devices/1-1:1.0");
        let plist = "<key>ifdVendorID</key><array><string>0x20A0</string>\n<string>0x2E8A</string></array>\
                     <key>ifdProductID</key><array><string>0x4230</string><string>0x10FD</string></array>";
        fs::write(node.path("Info.plist"), plist).unwrap();
        node
    }

    fn path(&self, relative: &str) -> PathBuf {
        self.0.path().join(relative)
    }

    fn directory(&self, relative: &str) {
        fs::create_dir_all(self.path(relative)).unwrap();
    }

    fn plug(&self, number: u8, (vendor, product): (&str, &str), serial: &str) {
        let directory = format!("sys/bus/usb/devices/1-{number}");
        self.directory(&directory);
        let number = number.to_string();
        let attributes = [
            ("idVendor", vendor),
            ("idProduct", product),
            ("serial", serial),
            ("busnum", "1"),
            ("devnum", &number),
        ];
        for (name, value) in attributes.into_iter().filter(|(_, value)| !value.is_empty()) {
            fs::write(self.path(&directory).join(name), format!("{value}\n")).unwrap();
        }
    }

    /// Reading a FIFO blocks, as reading the serial of a locked device does.
    fn lock(&self, number: u8) -> PathBuf {
        let serial = self.path(&format!("sys/bus/usb/devices/1-{number}/serial"));
        fs::remove_file(&serial).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&serial).status().unwrap().success());
        serial
    }

    fn scanner(&self, selectors: Selectors) -> Scanner {
        let (sysfs, ccid_list) = (self.path("sys"), Some(self.path("Info.plist")));
        Scanner::new(selectors, Host { node_name: "n1".into(), sysfs, root: self.0.path().into(), ccid_list })
    }
}

fn usb(selectors: &[(&str, &str, &str)]) -> Selectors {
    let selector = |&(vendor, product, serial): &(&str, &str, &str)| UsbSelector {
        vendor_id: vendor.into(),
        product_id: product.into(),
        serial: serial.into(),
    };
    Selectors { usb: selectors.iter().map(selector).collect(), ..Selectors::default() }
}

fn by_path(pattern: &str) -> Selectors {
    Selectors { device_path: Some(pattern.into()), ..Selectors::default() }
}

fn serials(report: &Report) -> Vec<&str> {
    report.tokens.iter().map(|token| token.serial.as_str()).collect()
}

#[test]
fn usb_selectors_are_alternatives_with_wildcards() {
    let node = Node::new();
    node.plug(2, PICO, "A");
    node.plug(3, PICO, "B");
    node.plug(4, NITROKEY, "DENK0000    ");
    node.plug(5, KEYBOARD, "K");
    for (selectors, expected) in [
        (&[("2E8A", "10FD", "")][..], &["A", "B"][..]),
        (&[("2e8a", "10fd", "B")], &["B"]),
        (&[("2e8a", "10fd", "b")], &[]),
        (&[("2e8a", "4230", "")], &[]),
        (&[("20a0", "", ""), ("", "", "A"), ("", "10fd", "A")], &["A", "DENK0000"]),
        (&[("046d", "c31c", "")], &["K"]),
        (&[], &[]),
    ] {
        let report = node.scanner(usb(selectors)).scan();
        assert_eq!((serials(&report), report.problems.len()), (expected.to_vec(), 0), "{selectors:?}");
    }
    let token = node.scanner(usb(&[("", "", "B")])).scan().tokens.remove(0);
    assert_eq!(token.attachment, Attachment::Usb { path: "/dev/bus/usb/001/003".into() });
    assert_eq!((&*token.info["vendor-id"], &*token.info["discovery-type"]), ("2e8a", "usb"));
}

#[test]
fn auto_discovery_follows_the_list_and_is_marked() {
    let node = Node::new();
    node.plug(2, PICO, "A");
    node.plug(3, NITROKEY, "B");
    node.plug(4, KEYBOARD, "K");
    node.plug(5, (PICO.0, NITROKEY.1), "mixed");
    let report = node.scanner(Selectors { auto_discovery: true, ..usb(&[("", "", "A")]) }).scan();
    let found: Vec<_> = report.tokens.iter().map(|token| (&*token.serial, token.automatic)).collect();
    assert_eq!(found, [("A", false), ("B", true)]);
}

#[test]
fn one_selectors_trouble_hides_no_other_token() {
    let node = Node::new();
    fs::write(node.path("Info.plist"), "<key>ifdVendorID</key>").unwrap();
    node.plug(2, PICO, "A");
    node.plug(3, PICO, "");
    let selectors = usb(&[("2e8a", "", ""), ("0x20a0", "", "")]);
    let report =
        node.scanner(Selectors { auto_discovery: true, device_path: Some("/a[".into()), ..selectors }).scan();
    assert_eq!(serials(&report), ["A"]);
    for cause in ["ifdProductID", "no USB serial", "without 0x", "is no glob"] {
        assert!(report.problems.iter().any(|problem| problem.contains(cause)), "{cause}: {report:?}");
    }
}

#[test]
fn a_machine_without_usb_is_fine_but_a_missing_sysfs_is_not() {
    let node = Node::new();
    let mut scanner = node.scanner(usb(&[("2e8a", "", "")]));
    fs::remove_dir_all(node.path("sys/bus")).unwrap();
    assert_eq!(scanner.scan(), Report::default());
    fs::remove_dir(node.path("sys")).unwrap();
    assert!(scanner.scan().problems[0].starts_with("cannot read"));
}

#[test]
fn directories_are_named_by_their_path_on_the_node() {
    let node = Node::new();
    for name in ["b", "a", ".incoming", "lost+found", "line\nbreak"] {
        node.directory(&format!("srv/{name}"));
    }
    fs::write(node.path("srv/README"), "").unwrap();
    let mut scanner = node.scanner(by_path("/srv/*"));
    let report = scanner.scan();
    assert_eq!((serials(&report), report.problems.len()), (vec!["a", "b"], 2));
    assert_eq!(report.tokens[0].attachment.path(), "/srv/a");

    fs::rename(node.path("srv/a"), node.path("away")).unwrap();
    assert_eq!(serials(&scanner.scan()), ["b"]);
    node.directory("srv/a");
    assert_ne!(
        scanner.scan().tokens[0],
        report.tokens[0],
        "a pod's mount would still show the old directory"
    );
    fs::rename(node.path("away"), node.path("srv/a")).unwrap();
    assert_eq!(scanner.scan(), report);
}

#[test]
fn device_nodes_are_found_by_path() {
    let report = Scanner::new(by_path("/dev/nul?"), Host::local("n1")).scan();
    assert_eq!(serials(&report), ["null"]);
    assert!(matches!(report.tokens[0].attachment, Attachment::DeviceNode { .. }));
}

#[test]
fn static_tokens_belong_to_their_node() {
    let static_nodes = [("here".into(), "n1".into()), ("there".into(), "n2".into())].into();
    assert_eq!(
        serials(&Node::new().scanner(Selectors { static_nodes, ..Selectors::default() }).scan()),
        ["here"]
    );
}

#[test]
fn a_newcomer_displaces_no_token_in_use() {
    let node = Node::new();
    let selectors = Selectors { max_devices: Some(1), ..usb(&[("2e8a", "", "")]) };
    let mut scanner = node.scanner(selectors.clone());
    node.plug(5, PICO, "M");
    let before = scanner.scan().tokens;
    node.plug(2, PICO, "A");
    node.plug(3, PICO, "M");
    let report = scanner.scan();
    assert_eq!(report.tokens, before);
    assert!(report.problems[0].contains("share the serial") && report.problems[1].contains("maxDevices"));
    assert_eq!(serials(&node.scanner(selectors).scan()), ["A"], "neither twin can be preferred");
}

#[test]
fn a_busy_device_holds_up_no_other() {
    let node = Node::new();
    node.plug(2, PICO, "A");
    node.plug(3, KEYBOARD, "K");
    node.plug(4, ("1d6b", "0002"), "hub");
    fs::write(node.path("sys/bus/usb/devices/1-4/bDeviceClass"), "09\n").unwrap();
    let (keyboard, _) = (node.lock(3), node.lock(4));
    let report = node.scanner(Selectors { auto_discovery: true, ..usb(&[("2e8a", "", "")]) }).scan();
    assert_eq!((serials(&report), report.problems.len()), (vec!["A"], 0), "neither is asked");

    // By its serial alone, any device but a hub could be meant.
    let mut scanner = node.scanner(usb(&[("", "", "A"), ("", "", "K")]));
    let report = scanner.scan();
    assert_eq!((serials(&report), report.problems.len()), (vec!["A"], 1));
    assert!(report.problems[0].contains("046d:c31c") && report.problems[0].contains("busy"));
    node.lock(2);
    assert_eq!(scanner.scan(), report, "a token that is busy stays");

    fs::write(keyboard, "K\n").unwrap();
    let mut reports = std::iter::repeat_with(|| scanner.scan());
    assert_eq!(serials(&reports.find(|report| report.problems.is_empty()).unwrap()), ["A", "K"]);
}
