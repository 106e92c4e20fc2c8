//! A card in memory that loses power, drops writes and half-destroys as OpenSC's do.

use hsm_proto::Value;

use crate::{
    TokenError,
    format::header::Point,
    store::{KeyHolder, Listing, Pages, Settings, Space},
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Fault {
    DieBefore,
    /// A create is cut short; a destroy leaves an object that is unreadable and undeletable.
    DieMidway,
    DieAfter,
    /// A create reports success and stores nothing.
    Drop,
}

#[derive(Clone)]
pub struct Object {
    pub label: String,
    pub value: Option<Vec<u8>>,
    pub by_go_operator: bool,
}

#[derive(Clone)]
pub struct Card {
    pub objects: Vec<Object>,
    pub keys: Vec<u8>,
    pub creates: usize,
    pub destroys: usize,
    /// Each strikes when the count of writes reaches its number.
    pub faults: Vec<(usize, Fault)>,
    /// A create past this fails, whatever the budget says.
    pub capacity: Option<Space>,
    ceiling: Space,
    page_size: usize,
    /// Dropped writes, which read back until the next reconnection.
    cached: Vec<Object>,
    is_dead: bool,
}

impl Card {
    pub fn new(settings: &Settings) -> Self {
        let (ceiling, page_size) = (settings.budget.ceiling(), settings.budget.page_size);
        Self {
            objects: vec![],
            keys: vec![],
            creates: 0,
            destroys: 0,
            faults: vec![],
            capacity: None,
            ceiling,
            page_size,
            cached: vec![],
            is_dead: false,
        }
    }

    pub fn writes(&self) -> usize {
        self.creates + self.destroys
    }

    pub fn revive(&mut self) {
        (self.is_dead, self.faults, self.cached) = (false, vec![], vec![]);
    }

    pub fn plant(&mut self, label: &str, value: &[u8], by_go_operator: bool) {
        self.objects.push(Object { label: label.into(), value: Some(value.into()), by_go_operator });
    }

    pub fn labels(&self, prefix: &str) -> Vec<String> {
        self.listing().labels.into_iter().filter(|label| label.starts_with(prefix)).collect()
    }

    pub fn value_mut(&mut self, label: &str) -> &mut Option<Vec<u8>> {
        &mut self.objects.iter_mut().find(|object| object.label == label).unwrap().value
    }

    fn alive(&self) -> Result<(), TokenError> {
        if self.is_dead { Err(TokenError::LoggedOut) } else { Ok(()) }
    }

    fn strike(&mut self) -> Option<Fault> {
        let fault = self.faults.iter().find(|(at, _)| *at == self.writes()).map(|(_, fault)| *fault);
        self.is_dead = fault.is_some_and(|fault| fault != Fault::Drop);
        fault
    }
}

impl Pages for Card {
    fn listing(&self) -> Listing {
        let labels = std::collections::BTreeSet::from_iter(
            self.objects.iter().chain(&self.cached).map(|object| object.label.clone()),
        );
        Listing {
            labels: labels.into_iter().collect(),
            other_objects: self.keys.len() * 2,
            ..Listing::default()
        }
    }

    fn read(&mut self, label: &str) -> Result<Vec<Option<Value>>, TokenError> {
        self.alive()?;
        let objects = self.objects.iter().chain(&self.cached).filter(|object| object.label == label);
        Ok(objects.map(|object| object.value.clone().map(Value::new)).collect())
    }

    fn has_application(&mut self, label: &str, _: &[u8]) -> Result<bool, TokenError> {
        Ok(self.objects.iter().all(|object| object.label != label || object.by_go_operator))
    }

    fn create(&mut self, label: &str, value: &Value) -> Result<(), TokenError> {
        self.alive()?;
        let sizes =
            self.objects.iter().map(|object| Space::of_object(object.value.as_ref().map_or(0, Vec::len)));
        let used = sizes.sum::<Space>()
            + Space::of_opaque_objects(self.keys.len() * 2)
            + Space::of_object(value.len());
        if self.capacity.is_some_and(|capacity| !used.fits(capacity)) {
            return Err(TokenError::OutOfMemory);
        }
        assert!(
            used.fits(self.ceiling) && (1..=self.page_size).contains(&value.len()),
            "{used:?} with {} bytes",
            value.len()
        );
        self.creates += 1;
        match self.strike() {
            Some(Fault::DieBefore) => {}
            Some(Fault::DieMidway) => self.plant(label, &value.expose()[..value.len() / 2], false),
            Some(Fault::Drop) => self.cached.push(Object {
                label: label.into(),
                value: Some(value.expose().into()),
                by_go_operator: false,
            }),
            Some(Fault::DieAfter) | None => self.plant(label, value.expose(), false),
        }
        self.alive()
    }

    fn destroy(&mut self, label: &str) -> Result<bool, TokenError> {
        self.alive()?;
        self.destroys += 1;
        match self.strike() {
            Some(Fault::DieBefore) => {}
            Some(Fault::DieMidway) => *self.value_mut(label) = None,
            _ => self.objects.retain(|object| object.label != label || object.value.is_none()),
        }
        self.alive().map(|()| self.objects.iter().all(|object| object.label != label))
    }

    fn settle(&mut self, _: &[(String, Value)]) -> Result<Option<Listing>, TokenError> {
        self.reconnect().map(|()| Some(self.listing()))
    }

    fn reconnect(&mut self) -> Result<(), TokenError> {
        self.cached.clear();
        self.alive()
    }

    fn probe(&mut self) -> Result<(), TokenError> {
        self.alive()
    }
}

impl KeyHolder for Card {
    fn generate_key(&mut self) -> Result<(), TokenError> {
        self.keys.push(self.keys.len() as u8);
        self.alive()
    }

    fn agree(&mut self, point: &Point) -> Result<Vec<Result<Value, TokenError>>, TokenError> {
        self.alive()
            .map(|()| self.keys.iter().map(|key| Ok(Value::new([&point[..31], &[*key]].concat()))).collect())
    }

    fn discard_key(&mut self) -> Result<(), TokenError> {
        self.keys.pop();
        self.alive()
    }
}
