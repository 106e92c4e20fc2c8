//! Any bytes as a Service's addresses. Those that parse are within the ranges, and mean the same when printed.

#![no_main]

use hsm_fuzz::address::parse;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ranges: [ipnet::IpNet; 2] = ["128.0.0.0/1", "::/1"].map(|range| range.parse().unwrap());
    let Ok(addresses) = parse("db", bytes, &ranges) else { return };
    for address in &addresses {
        let ip = address.ip().to_canonical();
        assert!(ranges.iter().any(|range| range.contains(&ip)) && !ip.is_loopback() && address.port() != 0);
    }
    let printed: Vec<_> = addresses.iter().map(ToString::to_string).collect();
    assert_eq!(parse("db", printed.join(",").as_bytes(), &ranges), Ok(addresses));
});
