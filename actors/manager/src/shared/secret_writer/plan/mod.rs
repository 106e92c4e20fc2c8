//! The next step towards a desired Secret. Pure.

#[cfg(test)]
mod tests;

use hsm_crds::CreationPolicy;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::existing::{Existing, is_own_data};
use super::{Data, Desired, Holder, Origin, Owner, Refusal, marks, validate};

#[derive(Debug, PartialEq)]
pub enum Step {
    Nothing,
    /// Read the whole Secret, and plan again.
    Fetch,
    Create(ObjectMeta),
    Update(ObjectMeta),
    /// The type, or immutable data, must change.
    Recreate(ObjectMeta),
    /// Take our marks off a Secret that we wrote whole, and plan again.
    Release(ObjectMeta),
    Merge,
}

/// Says whether a resource still exists and wants this Secret.
pub type IsActive<'a> = &'a (dyn Fn(&Holder) -> bool + Sync);

pub fn write(
    owner: &Owner,
    desired: &Desired,
    existing: Option<&Existing>,
    is_active: IsActive,
) -> Result<Step, Refusal> {
    let merging = desired.policy == CreationPolicy::Merge;
    validate::check_type(&desired.type_)?;
    validate::check_part(desired)?;
    if !merging {
        validate::check_whole(&desired.type_, &desired.data)?;
    }
    let Some(existing) = existing else {
        if merging {
            return Err(Refusal::NothingToMergeInto);
        }
        if changes_store(desired, None) {
            return Err(Refusal::OtherStore);
        }
        return Ok(Step::Create(marks::marked(&ObjectMeta::default(), owner, desired)));
    };
    if existing.meta.deletion_timestamp.is_some() {
        return Err(Refusal::Terminating);
    }
    let earlier = marks::origin_of(&existing.meta, &owner.holder);
    if let (Some(origin), Some(earlier)) = (&desired.origin, &earlier) {
        origin.follows(earlier)?;
    }
    if changes_store(desired, earlier.as_ref()) {
        // Equal data replaces nothing, so a store that the live values were written to is taken up unasked.
        let Some(data) = &existing.data else { return Ok(Step::Fetch) };
        if !holds_already(owner, desired, &existing.meta, data) {
            return Err(Refusal::OtherStore);
        }
    }
    if merging {
        merge(owner, desired, existing, is_active)
    } else {
        replace(owner, desired, existing, is_active)
    }
}

/// Whether the data comes from another store than before, which nobody chose.
fn changes_store(desired: &Desired, on_secret: Option<&Origin>) -> bool {
    let origins = desired.origin.as_ref().zip(on_secret.or(desired.last_origin.as_ref()));
    !desired.store_is_chosen
        && origins.is_some_and(|(origin, earlier)| origin.leaves_store_of(earlier, desired.names_device))
}

/// Whether the keys that `owner` wrote, which are all of them unless it merged, are those that it wants.
fn holds_already(owner: &Owner, desired: &Desired, meta: &ObjectMeta, data: &Data) -> bool {
    let merged = marks::merged(meta).find(|record| record.holder == owner.holder);
    let own = data.iter().filter(|(key, _)| merged.as_ref().is_none_or(|record| record.keys.contains(*key)));
    own.eq(&desired.data)
}

/// Whether `owner` has the Secret already. An error if it may not take it either.
fn claim(
    owner: &Owner,
    desired: &Desired,
    existing: &Existing,
    is_active: IsActive,
) -> Result<bool, Refusal> {
    let meta = &existing.meta;
    if let Some(controller) = marks::controller(meta).filter(|reference| !marks::is_ours(reference)) {
        return Err(Refusal::ControlledBy(controller.into()));
    }
    let holder = marks::holder(meta);
    if holder.as_ref() == Some(&owner.holder) {
        return Ok(true);
    }
    let mut others =
        marks::writers_of(meta).map(|(writer, _)| writer).filter(|writer| *writer != owner.holder);
    if let Some(rival) = others.find(is_active) {
        return Err(Refusal::HeldBy(rival));
    }
    match holder {
        None if existing.written_by_us => Ok(true),
        _ if desired.policy.adopts() => Ok(false),
        Some(holder) => Err(Refusal::LeftBy(holder)),
        None if desired.origin.as_ref().is_some_and(|origin| marks::is_from_go_operator(meta, origin)) => {
            Ok(false)
        }
        None => Err(Refusal::Foreign),
    }
}

fn replace(
    owner: &Owner,
    desired: &Desired,
    existing: &Existing,
    is_active: IsActive,
) -> Result<Step, Refusal> {
    let held = claim(owner, desired, existing, is_active)?;
    let Some(shape) = &existing.shape else { return Ok(Step::Fetch) };
    validate::check_type(&shape.type_)?;
    let same_type = shape.type_ == desired.type_;
    if !same_type && !held {
        return Err(Refusal::AdoptedType { found: shape.type_.clone(), wanted: desired.type_.clone() });
    }
    let meta = marks::marked(&existing.meta, owner, desired);
    let settled = marks::agree(&existing.meta, &meta) && (shape.immutable || !desired.immutable);
    let Some(data) = &existing.data else {
        // A new version changes the marks, so the usual change needs no read.
        let is_plain = same_type && !shape.immutable && is_own_data(owner, existing);
        return Ok(if is_plain && !settled { Step::Update(meta) } else { Step::Fetch });
    };
    match (same_type, *data == desired.data) {
        (true, true) if settled => Ok(Step::Nothing),
        (true, true) => Ok(Step::Update(meta)),
        _ if shape.immutable && !desired.replace_immutable => Err(Refusal::Immutable),
        (true, false) if !shape.immutable => Ok(Step::Update(meta)),
        _ => Ok(Step::Recreate(meta)),
    }
}

fn merge(
    owner: &Owner,
    desired: &Desired,
    existing: &Existing,
    is_active: IsActive,
) -> Result<Step, Refusal> {
    let meta = &existing.meta;
    let holder = marks::holder(meta);
    if let Some(rival) = holder.as_ref().filter(|holder| **holder != owner.holder && is_active(holder)) {
        return Err(Refusal::HeldBy(rival.clone()));
    }
    for other in marks::merged(meta).filter(|other| other.holder != owner.holder && is_active(&other.holder))
    {
        if let Some(key) = other.keys.into_iter().find(|key| desired.data.contains_key(key)) {
            return Err(Refusal::KeyHeldBy { key, holder: other.holder });
        }
    }
    let (Some(shape), Some(data)) = (&existing.shape, &existing.data) else { return Ok(Step::Fetch) };
    validate::check_type(&shape.type_)?;
    if holder.as_ref() == Some(&owner.holder) {
        return Ok(Step::Release(marks::unmarked(meta, owner)));
    }
    let mut merged = data.clone();
    let own = marks::merged(meta).find(|record| record.holder == owner.holder);
    merged.retain(|key, _| own.as_ref().is_none_or(|record| !record.keys.contains(key)));
    merged.extend(desired.data.clone());
    let has_all = |existing: &Option<super::Strings>, wanted: &super::Strings| {
        wanted
            .iter()
            .all(|(key, value)| existing.as_ref().and_then(|existing| existing.get(key)) == Some(value))
    };
    if merged == *data
        && has_all(&meta.labels, &desired.labels)
        && has_all(&meta.annotations, &marks::merge_annotations(owner, desired))
    {
        return Ok(Step::Nothing);
    }
    if merged != *data && shape.immutable {
        return Err(Refusal::Immutable);
    }
    validate::check_whole(&shape.type_, &merged)?;
    Ok(Step::Merge)
}

/// Why an owner lets go of a Secret.
#[derive(Clone, Copy, Debug)]
pub enum Withdrawal<'a> {
    /// It writes another Secret now. An orphaned Secret stays.
    Renamed,
    /// Its source was deleted: on a token, by this tombstone.
    SourceDeleted(Option<&'a Origin>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Removal {
    Nothing,
    Delete,
    Unmerge,
}

/// Removes only what bears `owner`'s record, and on a token's word only what that token's history wrote.
pub fn withdraw(owner: &Owner, meta: &ObjectMeta, why: Withdrawal) -> Result<Removal, Refusal> {
    if let Withdrawal::SourceDeleted(Some(tombstone)) = why {
        let earlier = marks::origin_of(meta, &owner.holder);
        match earlier
            .filter(|earlier| tombstone.shares_history_with(earlier) && tombstone.path == earlier.path)
        {
            Some(earlier) => tombstone.follows(&earlier)?,
            None => return Ok(Removal::Nothing),
        }
    }
    let controller = marks::controller(meta);
    let held = marks::holder(meta).as_ref() == Some(&owner.holder) && controller.is_none_or(marks::is_ours);
    Ok(if meta.deletion_timestamp.is_some() {
        Removal::Nothing
    } else if held && (controller.is_some() || matches!(why, Withdrawal::SourceDeleted(_))) {
        Removal::Delete
    } else if marks::merged(meta).any(|record| record.holder == owner.holder) {
        Removal::Unmerge
    } else {
        Removal::Nothing
    })
}
