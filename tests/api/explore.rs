//! Runs real code through every interleaving of its steps on the simulated disk, with I/O errors.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;

use crate::disk::{Disk, Op, Reply};

/// Runs one actor from start to end, and says whether it acknowledged a delivery.
pub type Act<'a> = dyn Fn(usize, &mut dyn FnMut(Op) -> Reply) -> bool + 'a;

pub struct Race<'a> {
    pub actors: usize,
    pub act: &'a Act<'a>,
    /// How many steps may fail, in all.
    pub errors: usize,
    /// Operations that report success and do nothing.
    pub skipped: fn(&Op) -> bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct World {
    disk: Disk,
    /// For each actor, the replies that it has had so far.
    histories: Vec<Vec<Reply>>,
    errors: usize,
}

#[derive(Clone)]
enum Next {
    Op(Op),
    Done { acknowledged: bool },
}

impl Race<'_> {
    /// Every disk that there can be at any moment, with the actors that have acknowledged by then.
    pub fn states(&self, disk: Disk) -> HashSet<(Disk, Vec<usize>)> {
        let histories = vec![Vec::new(); self.actors];
        let mut todo = vec![World { disk, histories, errors: self.errors }];
        let (mut seen, mut steps, mut states) = (HashSet::new(), HashMap::new(), HashSet::new());
        while let Some(world) = todo.pop() {
            let mut acknowledgers = Vec::new();
            for (actor, history) in world.histories.iter().enumerate() {
                match steps
                    .entry((actor, history.clone()))
                    .or_insert_with(|| self.next(actor, history))
                {
                    Next::Done { acknowledged } => {
                        acknowledgers.extend(acknowledged.then_some(actor))
                    }
                    Next::Op(op) => todo.extend(
                        self.outcomes(&world, actor, op).filter(|next| seen.insert(next.clone())),
                    ),
                }
            }
            states.insert((world.disk, acknowledgers));
        }
        assert!(
            states.iter().any(|(_, actors)| !actors.is_empty()),
            "nothing was ever acknowledged"
        );
        states
    }

    /// The step as it should go, and failing both before and after it has taken its full effect.
    fn outcomes(&self, world: &World, actor: usize, op: &Op) -> impl Iterator<Item = World> {
        let ways = [(true, false), (false, true), (true, true)]
            .into_iter()
            .take(1 + 2 * world.errors.min(1));
        ways.map(move |(effect, fails)| {
            let mut next = world.clone();
            let reply = match effect {
                _ if (self.skipped)(op) => Ok("".into()),
                true => next.disk.apply(op),
                false => next.disk.fail(op),
            };
            next.histories[actor].push(if fails { Err(ErrorKind::Other) } else { reply });
            next.errors -= usize::from(fails);
            next
        })
    }

    /// Runs an actor from its start, replaying its history, to learn what it does next.
    fn next(&self, actor: usize, history: &[Reply]) -> Next {
        let (mut replies, mut next) = (history.iter().cloned(), None);
        let acknowledged = (self.act)(actor, &mut |op| {
            replies.next().unwrap_or_else(|| {
                next.get_or_insert(op);
                Err(ErrorKind::Other)
            })
        });
        next.map_or(Next::Done { acknowledged }, Next::Op)
    }
}
