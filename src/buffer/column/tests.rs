//! The keeper's steps, and what happens when another caller acts in the middle of a change of form.

use std::sync::Mutex;

use super::*;
use crate::buffer::{Compression, Keeper};
use crate::codec::Layout;

const BUDGET: usize = 8 << 20;
const LEN: usize = 64 << 10;

/// Runs one action when it is first called, which is always in the middle of a change.
#[derive(Default)]
struct Meddler(Mutex<Option<Box<dyn FnOnce() + Send>>>);

impl Meddler {
    fn act(&self) -> bool {
        let action = self.0.lock().unwrap().take();
        action.map(|action| action()).is_some()
    }
}

impl Keeper for Meddler {
    fn relieve(&self, _: &Home, _: usize, _: Need) -> bool {
        self.act()
    }

    fn wants_plain(&self, _: &Buffer) -> bool {
        self.act();
        true
    }
}

fn create(home: &Arc<Home>, bytes: &[u8], when_full: WhenFull) -> Buffer {
    let contents = Contents::new(bytes.len(), |space: &mut [u8]| {
        space.copy_from_slice(bytes);
        Ok(Form { origin: Origin::Plain(Layout::Opaque), compressed: false })
    });
    Buffer::create(home, b"label", contents, Need::Store, when_full).unwrap()
}

/// A buffer that has had so many compress requests.
fn buffer_of(bytes: &[u8], requests: usize) -> (Buffer, Arc<Meddler>) {
    let meddler = Arc::new(Meddler::default());
    let home = Home::new(Some(Arena::new(BUDGET)), Compression::default(), Some(meddler.clone()));
    let buffer = create(&home, bytes, WhenFull::Fail);
    (0..requests).for_each(|_| _ = compress(&buffer));
    (buffer, meddler)
}

fn zeros(requests: usize) -> Buffer {
    buffer_of(&[0; LEN], requests).0
}

fn noise() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..LEN).map(|_| random.u8(..)).collect()
}

fn compress(buffer: &Buffer) -> BufferPin {
    buffer.fetch(Fetch::Compress).unwrap()
}

fn retain(buffer: &Buffer) -> BufferPin {
    buffer.fetch(Fetch::Decompress).unwrap()
}

#[test]
fn soft_pressure_counts_up_before_it_compresses_and_hard_pressure_does_not() {
    let step = |buffer: &Buffer, pressure| {
        assert!(buffer.compress_idle(pressure).unwrap());
        buffer.state()
    };
    let buffer = zeros(0);
    assert_eq!([(); 4].map(|()| step(&buffer, Pressure::Soft)), [2, 3, 0, 0]);
    assert_eq!(buffer.home().count(Count::CompressionsSkipped), 0);
    assert_eq!([0, 1, 2, 3].map(|requests| step(&zeros(requests), Pressure::Hard)), [0; 4]);

    let buffer = zeros(0);
    let _pin = retain(&buffer);
    assert_eq!([Pressure::Soft, Pressure::Hard].map(|pressure| step(&buffer, pressure)), [1, 1]);
    let (noise, _) = buffer_of(&noise(), 0);
    assert!(!noise.compress_idle(Pressure::Hard).unwrap());
    assert_eq!(step(&noise, Pressure::Soft), INCOMPRESSIBLE);
}

#[test]
fn a_compression_is_published_only_if_nothing_has_changed_meanwhile() {
    type Action = fn(&Buffer) -> Option<BufferPin>;
    let cases: [(usize, Action, i16, u64); 6] = [
        (2, |_| None, COMPRESSED, 1),
        (2, |buffer| buffer.fetch(Fetch::Original).ok(), 4, 0),
        (2, |buffer| Some(retain(buffer)).filter(|_| false), 2, 0),
        (2, |buffer| Some(compress(buffer)).filter(|_| false), COMPRESSED, 1),
        (2, |buffer| Some([compress, retain].map(|call| drop(call(buffer)))).and(None), FRESH, 1),
        // Its result was to be brief, so it does not lie where a stored block should.
        (1, |buffer| Some(compress(buffer)), 4, 0),
    ];
    for (case, (requests, action, state, replaced)) in cases.into_iter().enumerate() {
        let (buffer, meddler) = buffer_of(&[0; LEN], requests);
        let (arena, held) = (buffer.home().arena().unwrap().clone(), Arc::new(Mutex::new(None)));
        arena.resize(0).and_then(|()| arena.resize(BUDGET)).unwrap();
        let mut ballast = arena.charge(Lifetime::Stored);
        ballast.raise_to(BUDGET - arena.usage().resident_bytes).unwrap();
        let (other, holder) = (buffer.clone(), held.clone());
        *meddler.0.lock().unwrap() = Some(Box::new(move || {
            drop(ballast);
            *holder.lock().unwrap() = action(&other);
        }));
        assert!(compress(&buffer).is_compressed() && !meddler.act());
        let found = (buffer.state(), buffer.home().count(Count::CompressionsReplaced));
        assert_eq!(found, (state, replaced), "case {case}");
    }
}

#[test]
fn of_two_decompressions_the_first_to_finish_is_kept() {
    let (buffer, meddler) = buffer_of(&[0; LEN], 3);
    let other = buffer.clone();
    *meddler.0.lock().unwrap() = Some(Box::new(move || drop(retain(&other))));
    assert_eq!(*retain(&buffer), [0; LEN]);
    let counts = [
        Count::DecompressionsReplaced,
        Count::DecompressionsSkipped,
        Count::PlainBytes,
        Count::CompressedBytes,
    ];
    assert_eq!(counts.map(|count| buffer.home().count(count)), [1, 1, LEN as u64, 0]);
}

#[test]
fn a_move_keeps_the_form_and_a_trial_changes_nothing() {
    let (fresh, compressed, (rejected, _)) = (zeros(0), zeros(3), buffer_of(&noise(), 1));
    for (buffer, trial_len) in
        [(&fresh, Some(compressed.stored_len())), (&compressed, None), (&rejected, None)]
    {
        let before = (buffer.state(), buffer.stored_len(), &b"label"[..]);
        assert_eq!(buffer.trial_len(), trial_len);
        let moved = buffer.moved().unwrap();
        assert_eq!((moved.state(), moved.stored_len(), moved.label()), before);
        assert_eq!(buffer.stored_bytes().compressible, trial_len.is_some());
    }
    let second = fresh.clone();
    assert_eq!((second.handle_count(), compressed.handle_count()), (2, 1));
}

#[test]
fn a_buffer_is_on_the_heap_if_its_bytes_are() {
    let home = Home::new(Some(Arena::new(LEN)), Compression::default(), None);
    let on_heap = |len| create(&home, &vec![0; len], WhenFull::Overflow).is_on_heap();
    assert_eq!([LEN / 2, LEN].map(on_heap), [false, true]);
}

#[test]
fn worth_is_the_time_saved_for_128_more_bytes() {
    assert_eq!([worth(0, 0), worth(10, 256), worth(1000, 1)], [1, 5, 255]);
    // 17,296 ns, for three quarters of the bytes by the guess and for nearly all of them in fact.
    let buffers = [zeros(0), zeros(3)];
    assert_eq!(buffers.each_ref().map(Buffer::worth), [45, 33]);
    let is_slow = |worth| {
        buffers[0].inner().worth.store(worth, Ordering::Relaxed);
        buffers[0].is_slow_to_code()
    };
    assert_eq!([15, 16, 17].map(is_slow), [false, false, true]);
}
