//! Exchanges between devices as requests, and the entry of a sharded program.

use hlolift_frontend::{ArrayType, Effect, ElementType, Exchange, Recipient};
use hlolift_runtime::Verb;

use super::Assembly;
use super::driver::{Driver, SIGNATURE};
use super::effects::table_words;
use crate::code::FunctionId;

fn config(verb: Verb, devices: usize, lists: &[&[u32]]) -> Vec<u8> {
    let lists = lists.iter().flat_map(|list| [list.len() as u32].into_iter().chain(list.iter().copied()));
    [verb as u32, devices as u32].into_iter().chain(lists).flat_map(u32::to_le_bytes).collect()
}

/// The index and the configuration of an exchange's request.
pub fn request(exchange: &Exchange, devices: usize) -> (u64, Vec<u8>) {
    let (verb, channel) = match *exchange {
        Exchange::Identify => (Verb::Identify, 0),
        Exchange::AllGather(_) => (Verb::AllGather, 0),
        Exchange::AllToAll(_) => (Verb::AllToAll, 0),
        Exchange::Broadcast(_) => (Verb::Broadcast, 0),
        Exchange::Permute(_) => (Verb::Permute, 0),
        Exchange::Send { channel, .. } => (Verb::Send, channel),
        Exchange::Receive { channel, .. } => (Verb::Receive, channel),
    };
    (channel, config(verb, devices, &exchange.lists()))
}

/// Calls one device's function, if the context has the right number of devices, and then tells the others its status.
pub fn entry(assembly: &mut Assembly, function: FunctionId) -> FunctionId {
    let (devices, mut driver) = (assembly.devices, Driver::with_table(assembly, SIGNATURE, table_words(1)));
    driver.context = Some(driver.e.parameter(3));
    let (word, slot) = (vec![ArrayType::scalar(ElementType::S32)], driver.e.stack_slot(8));
    let ask = |driver: &mut Driver, verb, operands, results| {
        let effect = Effect::new(Recipient::Devices(Exchange::Identify.into()), operands, results);
        let status =
            driver.request(&effect, (hlolift_runtime::Kind::Devices, 0, ""), &config(verb, devices, &[]), vec![slot]);
        driver.e.return_if(status, status);
    };
    // An exchange that fails is none of the calls out.
    let (no_call, arena) = (driver.e.word(u32::MAX.into()), driver.e.parameter(2));
    driver.e.store_word(ElementType::U32, no_call, arena.into());
    ask(&mut driver, Verb::Identify, Vec::new(), word.clone());
    let arguments = [0, 1, 2, 3].map(|position| driver.e.parameter(position));
    let status = driver.e.call(function, SIGNATURE, &arguments).expect("the signature has a status");
    driver.e.store_word(ElementType::S32, status, slot.into());
    ask(&mut driver, Verb::Finish, word, Vec::new());
    driver.e.return_if(status, status);
    let entry = driver.e.finish();
    assembly.define("devices", entry)
}
