#include "cuda/kept_tables.h"

#include <algorithm>
#include <atomic>
#include <utility>

namespace tilefold::cuda {

struct KeptTables::Replica {
  // A stream that has queued kernels on these tables, and the event behind its last.
  struct User {
    std::uint64_t stream_id;
    Stream::Event done;
  };

  std::uint64_t context_id;
  std::byte* memory = nullptr;
  Stream::Event filled = nullptr;
  std::vector<User> users{};
  Replica* next_retired = nullptr;

  // A new user takes the place of one that is done, so that short-lived streams do not pile up.
  Stream::Event done_event_of(const Stream& stream) {
    const std::uint64_t id = stream.id();
    auto user = std::ranges::find(users, id, &User::stream_id);
    if (user != users.end()) return user->done;
    if (memory != nullptr) stream.queue_behind(filled);
    user =
        std::ranges::find_if(users, [&](const User& old) { return stream.has_passed(old.done); });
    if (user == users.end()) return users.emplace_back(User{id, stream.new_event()}).done;
    user->stream_id = id;
    return user->done;
  }

  // The stream's own kernels may still be running, since it frees in its order.
  bool can_be_freed_by(const Stream& stream) const {
    return context_id == stream.context_id() && std::ranges::all_of(users, [&](const User& user) {
             return user.stream_id == stream.id() || stream.has_passed(user.done);
           });
  }
};

namespace {

using Replica = KeptTables::Replica;

// A list without a lock, which a forked child could inherit locked.
std::atomic<Replica*> retired = nullptr;

void free_retired(const Stream& stream) {
  for (Replica* next = retired.exchange(nullptr); next != nullptr;) {
    Replica* const replica = std::exchange(next, next->next_retired);
    if (!replica->can_be_freed_by(stream)) {
      KeptTables::Retire()(replica);
      continue;
    }
    if (replica->memory != nullptr) stream.free(replica->memory);
    if (replica->filled != nullptr) stream.destroy(replica->filled);
    for (const Replica::User& user : replica->users) stream.destroy(user.done);
    delete replica;
  }
}

// A launch that fails may have queued some of its kernels.
void launch_before(Stream::Event done, const Stream& stream, const KeptTables::Kernels& launch,
                   std::byte* tables) {
  try {
    launch(tables);
  } catch (...) {
    stream.record(done);
    throw;
  }
  stream.record(done);
}

}  // namespace

void KeptTables::Retire::operator()(Replica* replica) const noexcept {
  replica->next_retired = retired.load();
  while (!retired.compare_exchange_weak(replica->next_retired, replica)) {
  }
}

bool KeptTables::use(const Stream& stream, const Kernels& fill, const Kernels& run) {
  const std::scoped_lock lock(mutex_);
  Replica& replica = replica_for(stream, fill);
  if (replica.memory == nullptr) return false;
  launch_before(replica.done_event_of(stream), stream, run, replica.memory);
  return true;
}

Replica& KeptTables::replica_for(const Stream& stream, const Kernels& fill) {
  for (const auto& replica : replicas_) {
    if (replica->context_id == stream.context_id()) return *replica;
  }
  free_retired(stream);
  std::unique_ptr<Replica, Retire> replica(new Replica{stream.context_id()});
  replica->filled = stream.new_event();
  const Stream::Event done = replica->done_event_of(stream);
  // A replica without memory is kept too, since later runs must not allocate.
  replica->memory = stream.allocate(bytes_);
  if (replica->memory != nullptr) {
    launch_before(done, stream, fill, replica->memory);
    stream.record(replica->filled);
  }
  return *replicas_.emplace_back(std::move(replica));
}

}  // namespace tilefold::cuda
