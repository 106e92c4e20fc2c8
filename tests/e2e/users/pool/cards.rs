//! Cards under the real OpenSC: two on one pcscd, and what looks blank and must not be initialised unasked or at all.

use std::sync::Arc;

use hsm_devices::{CARD_PIN, Card, Machine, Model, Readers};
use hsm_harness::stays;

use super::*;
use crate::support::{A_WHILE, Run};

const A: &str = "AAAA1111";
const B: &str = "BBBB2222";

/// Has a reader for each of the two serials. Discovery sees no vpcd, so a directory stands for a card's USB device.
struct Desk {
    readers: Readers,
    serials: [String; 2],
    machine: Arc<Machine>,
}

impl Desk {
    async fn new() -> (Self, FixtureBuilder) {
        let (machine, tag) = (Arc::new(Machine::start()), format!("{:08X}", fastrand::u32(..)));
        // Tests run side by side, and a serial has one owner on a machine.
        let serials = [A, B].map(|serial| format!("{serial}{tag}"));
        let names = serials
            .clone()
            .map(|serial| format!("Pol Henarejos Pico Key [Pico Key CCID Interface] ({serial})"));
        let builder = Fixture::prepare(OPERATOR, &[]).await;
        set_pin(&builder.cluster, &builder.namespace, CARD_PIN).await;
        // The default path of the module is the image's, and is not this machine's.
        let pkcs11 = json!({"pinSecret": {"name": "hsm-pin", "key": "pin"}});
        let builder = builder.device_field("deviceType", json!("PicoHSM")).device_field("pkcs11", pkcs11);
        (Self { readers: Readers::start(&machine, &names), serials, machine }, builder)
    }

    fn plug(&self, tokens: &hsm_harness::Tokens, index: usize, card: &Card) -> &str {
        self.readers.plug(index, card);
        std::fs::create_dir(tokens.get(&self.serials[index]).path()).unwrap();
        &self.serials[index]
    }

    async fn start(&self, builder: FixtureBuilder) -> Fixture {
        builder.start_within(|command| self.machine.enter(&command)).await
    }

    async fn auto_provisioning(&self, builder: FixtureBuilder) -> Fixture {
        let builder = builder.device_field("serials", json!([self.serials[0]]));
        self.start(builder.device_field("pkcs11.autoProvision", json!(true))).await
    }
}

#[tokio::test]
async fn standalone_mirrors_two_cards_on_one_pcscd_and_foretells_what_fits() {
    let (desk, builder) = Desk::new().await;
    let cards = [Card::new(Model::Pico), Card::new(Model::Pico)];
    let serials = [0, 1].map(|index| desk.plug(&builder.tokens, index, &cards[index]));
    let f = desk.start(builder).await;
    for serial in serials {
        f.await_state(serial, "Ready").await;
    }
    assert_eq!(f.write("x", "1").await, 2);
    cards.iter().for_each(|card| _ = card.take_counts());
    for path in ["y", "z"] {
        assert_eq!(f.write(path, "1").await, 2);
    }
    assert_eq!(cards.each_ref().map(|card| card.take_counts().logins), [0, 0]);
    let listing = f.hsm("devices").await.text();
    assert!(listing.matches(serials[1]).count() == 2 && !listing.contains("ESPICO"), "{listing}");

    let import = async |prefix: &str, count: usize| {
        let secrets: Value = (0..count)
            .map(|number| (format!("{prefix}/s{number}"), json!({"k": "v".repeat(5000)})))
            .collect();
        f.hsm(&format!("import {} --dry-run", f.file("many.json", secrets.to_string()))).await
    };
    assert!(import("shared", 20).await.says("create shared/s0").remarks().contains("It fits"));
    import("shared", 60).await.fails(&format!("token {}: the token is full", serials[1]));
    import(&format!("ns/{}", f.tenant()), 20).await.fails("over its quota");
    let tenant = f.caller(f.tenant()).await;
    tenant
        .send(reqwest::Method::POST, "hsm/fit", json!({"sizes": {"x": 100}}))
        .await
        .refused(403, "forbidden");
    assert_eq!(cards.each_ref().map(|card| card.take_counts().writes), [0, 0]);
}

#[tokio::test]
async fn a_static_token_gets_the_pin_only_if_it_shows_the_serial() {
    let (desk, builder) = Desk::new().await;
    let card = Card::new(Model::SmartCardHsm(7));
    desk.readers.plug(0, &card);
    let listed = json!({"serial": "luna-1", "nodeName": "localhost"});
    let f = desk.start(builder.device_field("discovery", json!({"static": [listed]}))).await;
    assert_mentions(&f.await_state("luna-1", "TokenUnavailable").await["message"], r#"serial "luna-1""#);
    assert_eq!(card.take_counts().logins, 0);
    let listed = json!({"serial": "luna-1", "tokenSerial": "DENK0100007", "nodeName": "localhost"});
    f.patch(&f.device(), json!({"spec": {"discovery": {"static": [listed]}}})).await;
    f.await_state("luna-1", "Ready").await;
}

#[tokio::test]
async fn a_go_written_card_that_opensc_misreads_is_provisioned_by_no_route() {
    let ((desk, builder), card) = (Desk::new().await, Card::new(Model::Pico));
    card.chip().plant("x/k", "hsm-secrets-operator", b"only copy");
    card.misread(usize::MAX);
    let serial = desk.plug(&builder.tokens, 0, &card);
    let f = desk.auto_provisioning(builder).await;
    let message = f.await_state(serial, "TokenUnavailable").await["message"].take();
    assert_mentions(&message, "it has a PIN");
    assert!(!message.to_string().contains(" init"), "{message}");
    f.hsm(&format!("devices init {serial}")).await.fails("it has a PIN");

    card.disarm();
    f.await_state(serial, "Ready").await;
    assert_eq!(f.value("x").await, "only copy");
}

#[tokio::test]
async fn a_serial_that_has_opened_is_initialised_only_by_a_person() {
    // It is never written to, so it has no token id to be known by.
    let ((desk, builder), card) = (Desk::new().await, Card::new(Model::Pico));
    let serial = desk.plug(&builder.tokens, 0, &card);
    let mut f = desk.auto_provisioning(builder).await;
    f.await_state(serial, "Ready").await;
    card.pull();
    f.unplug(&[serial]).await;
    Run::of(f.plugin(&format!("devices forget {serial}")), format!("{serial}\n").as_bytes())
        .await
        .says("forgotten");
    f.await_saved().await;
    f.restart().await;

    let blank = Card::blank(Model::Pico);
    desk.plug(&f.tokens, 0, &blank);
    assert_mentions(&f.await_state(serial, "Uninitialized").await["message"], "bring that one back");
    f.hsm(&format!("devices approve {serial}")).await.says("Uninitialized");
    stays(A_WHILE, "it is not initialised", async || blank.chip().tries_left().is_none()).await;
    f.await_state(serial, "Uninitialized").await;
    f.hsm(&format!("devices init {serial}")).await.says("SO PIN is in");
    f.await_state(serial, "Ready").await;
}

#[tokio::test]
async fn a_blank_token_is_provisioned_only_on_request_and_its_so_pin_is_kept() {
    let (desk, builder) = Desk::new().await;
    let cards = [Card::blank(Model::Pico), Card::blank(Model::Pico)];
    let [admitted, stranger] = [0, 1].map(|index| desk.plug(&builder.tokens, index, &cards[index]));
    let f = desk.start(builder.device_field("serials", json!([admitted]))).await;
    assert_mentions(&f.await_state(admitted, "Uninitialized").await["message"], "autoProvision");
    assert_eq!(cards[0].chip().tries_left(), None);

    f.patch(&f.device(), json!({"spec": {"pkcs11": {"autoProvision": true}}})).await;
    f.await_state(admitted, "Ready").await;
    assert_eq!(f.write("x", "1").await, 1);
    let state = f.secret_data(&f.namespace, "lab-pool-state").await.unwrap();
    let so_pins: Vec<_> =
        state.iter().filter(|(key, _)| key.starts_with("so-pin.")).map(|(_, pin)| pin.len()).collect();
    assert_eq!((so_pins, state.len(), cards[1].take_counts().exchanges), (vec![16], 2, 0));

    // What shows no PIN under a serial that has served may be that token, unreadable, whatever admits it.
    cards.iter().for_each(Card::pull);
    f.token(stranger).unplug();
    f.unplug(&[admitted]).await;
    f.await_pool("the stranger is forgotten", |status| !status.to_string().contains(stranger)).await;
    f.await_ready(&f.patch(&f.device(), json!({"spec": {"serials": ["*"]}})).await, Some("TokenLost")).await;
    let blank = Card::blank(Model::Pico);
    desk.plug(&f.tokens, 0, &blank);
    f.await_state(admitted, "Uninitialized").await;
    stays(A_WHILE, "it is not initialised", async || blank.chip().tries_left().is_none()).await;
}
