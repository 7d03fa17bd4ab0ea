#include <algorithm>

#include "array/array.h"
#include "core/capture.h"
#include "core/check.h"
#include "core/lasting.h"

// A storage changes its home: its bytes go to a twin in the new place, and the two trade places.

namespace halftape {
namespace {

/// At least one of the two is away.
void copy_between_homes(Storage& from, Storage& to) {
  const Device device = from.device();
  const Stream main = current_stream(device);
  const auto store = [&](Storage& source, ByteRange range) {
    const Stream side = device.is_cuda() ? copy_stream(device) : main;
    side.wait(main);
    to.away().store(source.use(), range, side);
    main.wait(side);
  };
  if (!from.is_away()) return store(from, {0, from.size()});
  if (from.away().is_blank()) return;
  if (!to.is_away()) return from.away().load(to.use(), {0, from.size()}, main);
  Storage piece(std::min<std::size_t>(from.size(), visit_piece_bytes(device)), device,
                MemoryCategory::workspace);
  for (std::size_t at = 0; at < from.size(); at += piece.size()) {
    const ByteRange range{at, std::min(at + piece.size(), from.size())};
    from.away().load(piece.use(), range, main);
    store(piece, range);
  }
}

}  // namespace

void Array::move_to(Home home) const {
  Storage& own = storage();
  check(home != Home::host || device().is_cuda(),
        "set_home: a tensor on the CPU is in host memory already; its other home is a file");
  check(home != Home::shard, "set_home: shards need ranks; give DataParallel the option `shard`");
  if (own.is_fixed() || own.size() == 0) return;
  if (home == own.home()) return home == Home::host ? own.away().prepare_to_store(own.category()) : void();
  interrupt_capture("moves a tensor to another home");

  const auto twin =
      std::make_shared<Storage>(own.size(), device(), own.category(),
                                home == Home::device ? nullptr : AwayBytes::at(home, own.size(), device()));
  const bool has_values = !own.is_away() || !own.away().is_blank();
  if (home == Home::host || (home == Home::file && has_values)) twin->away().prepare_to_store(own.category());
  trade_places_with(twin);
}

void Array::move_to_shards(const Sharding& sharding, std::int64_t block) const {
  const bool is_whole = is_contiguous() && numel() * size_of(dtype_) == storage().size();
  if (!is_whole || storage().is_fixed() || is_in_shards()) return;
  interrupt_capture("moves a tensor to another home");
  trade_places_with(
      zeros_in_shards(sharding, shape_, dtype_, device(), storage().category(), block).shared_storage());
}

void Array::trade_places_with(const std::shared_ptr<Storage>& twin) const {
  Storage& own = storage();
  copy_between_homes(own, *twin);
  own.swap_places(*twin);
  switches_revision().advance();  // A graph has the old address.
  if (dry_state == nullptr || twin->is_in(*Pool::of(device()))) return;

  twin->release_in_dry_run();
  const auto snapshot = [&]() -> std::function<void()> {
    return [moved = storage_, twin] { moved->swap_places(*twin); };
  };
  Observer::tell(&Observer::before_change, storage_.get(), std::cref(snapshot));
}

}  // namespace halftape
