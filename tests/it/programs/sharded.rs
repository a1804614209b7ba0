//! Calls `examples/sharded.mlir` on four threads, with each device's rows filled with its number.

mod model {
    include!(concat!(env!("MODELS"), "/sharded.rs"));
}

fn main() {
    let call = |device: usize, pool: hlolift_runtime::ThreadPool| {
        let (x, mut centred, mut mean) = ([[device as f32; 2]; 2], [[0.0; 2]; 2], [0.0; 2]);
        let results = model::Results { result_0: &mut centred, result_1: &mut mean };
        model::Model::new().unwrap().call_on(&pool, model::Arguments { x: &x }, results).unwrap();
        centred[0][0]
    };
    let pools = hlolift_runtime::ThreadPool::for_devices(4, 1).into_iter().enumerate();
    let threads: Vec<_> = pools.map(|(device, pool)| std::thread::spawn(move || call(device, pool))).collect();
    println!("{:?}", threads.into_iter().map(|thread| thread.join().unwrap()).collect::<Vec<_>>());
}
