//! Interleaved runs.

use anyhow::Result;

/// The costs of one side: for each of `N` things, its cost in each round.
pub type Costs<const N: usize> = [Vec<f64>; N];

/// Measures each side once in each round. Every other round goes backwards, so that a computer
/// which is slowing down favours no side.
pub fn interleave<Side, const N: usize>(
    rounds: u32,
    sides: &mut [Side],
    mut measure: impl FnMut(&mut Side) -> Result<[f64; N]>,
) -> Result<Vec<Costs<N>>> {
    let mut costs: Vec<Costs<N>> = vec![[const { Vec::new() }; N]; sides.len()];
    let mut turns: Vec<_> = sides.iter_mut().zip(&mut costs).collect();
    for _ in 0..rounds {
        for (side, costs) in &mut turns {
            for (list, cost) in costs.iter_mut().zip(measure(side)?) {
                // No clock here is better than this, and further digits only bloat the record.
                list.push(format!("{cost:.4e}").parse()?);
            }
        }
        turns.reverse();
    }
    Ok(costs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sides_take_turns_at_going_first_and_keep_their_own_costs() {
        let mut clock = 0.0;
        let costs = interleave(3, &mut [10.0, 20.0], |side| {
            clock += 1.0;
            Ok([*side, clock])
        });
        let first = [vec![10.0; 3], vec![1.0, 4.0, 5.0]];
        assert_eq!(costs.unwrap(), [first, [vec![20.0; 3], vec![2.0, 3.0, 6.0]]]);
    }
}
