//! Reduces windows that may overlap in time proportional to samples plus steps, with no subtraction.

use std::ops::Range;

use super::Frames;

/// Calls `emit` with each window's place and reduction, in order. `reduce` must give the identity of
/// `merge` for an empty range.
///
/// The windows that hold a common border are done together: each is a suffix up to that border and a
/// prefix after it, so no sample is read more than twice.
#[inline(always)]
pub fn slide<T: Copy>(
    frames: &Frames,
    reduce: impl Fn(Range<usize>) -> T,
    merge: impl Fn(T, T) -> T,
    mut emit: impl FnMut(usize, T),
) {
    let (starts, ends) = (frames.starts(), frames.ends());
    let (mut window, mut suffixes) = (0, Vec::new());
    while let Some(&border) = ends.get(window) {
        // With little overlap it is cheaper to read the shared samples again.
        if starts.get(window + 2).is_none_or(|&start| start >= border) {
            emit(window, reduce(starts[window] as usize..border as usize));
            window += 1;
            continue;
        }
        let sharing = starts[window..].iter().take_while(|&&start| start < border).count();
        let (mut suffix, mut from) = (reduce(0..0), border as usize);
        for &start in starts[window..][..sharing].iter().rev() {
            (suffix, from) = (merge(reduce(start as usize..from), suffix), start as usize);
            suffixes.push(suffix);
        }
        let (mut prefix, mut to) = (reduce(0..0), border as usize);
        while let Some(suffix) = suffixes.pop() {
            (prefix, to) = (merge(prefix, reduce(to..ends[window] as usize)), ends[window] as usize);
            emit(window, merge(suffix, prefix));
            window += 1;
        }
    }
}

/// Reduces `values[range]` in `LANES` lanes. The last, partial load runs past the range and is
/// masked, which spares short windows a loop of unforeseeable length.
#[inline(always)]
pub fn reduce<const LANES: usize, V: Copy, T: Copy>(
    values: &[V],
    range: Range<usize>,
    identity: T,
    lift: impl Fn(V) -> T,
    merge: impl Fn(T, T) -> T,
) -> T {
    let (whole, rest) = values[range.clone()].as_chunks::<LANES>();
    let Some(last) = values[range.end - rest.len()..].first_chunk::<LANES>() else {
        return values[range].iter().fold(identity, |all, &value| merge(all, lift(value)));
    };
    let mut lanes: [T; LANES] =
        std::array::from_fn(|i| if (i as u32) < rest.len() as u32 { lift(last[i]) } else { identity });
    for chunk in whole {
        lanes.iter_mut().zip(chunk).for_each(|(lane, &value)| *lane = merge(*lane, lift(value)));
    }
    lanes.into_iter().fold(identity, merge)
}
