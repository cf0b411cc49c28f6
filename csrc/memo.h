// Keeps objects that take longer to build than a small call takes to run.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace tsengine {

// Any thread may use it. It only grows, so it needs no lock, which a fork could inherit as held.
class Memo {
 public:
  using Key = std::array<std::int64_t, 4>;

  Memo() = default;
  ~Memo() {
    for (Entry* entry = newest_; entry;) delete std::exchange(entry, entry->next);
  }

  // The Value with this key, built from `arguments` the first time.
  template <class Value, class... Arguments>
  const Value& get(const Key& key, const Arguments&... arguments) const {
    static char type;  // its address tells one Value from another
    for (const Entry* entry = newest_; entry; entry = entry->next) {
      if (entry->type == &type && entry->key == key)
        return *static_cast<Value*>(entry->value.get());
    }
    Entry* const entry = new Entry{&type, key, std::make_shared<Value>(arguments...), newest_};
    while (!newest_.compare_exchange_weak(entry->next, entry)) continue;
    return *static_cast<Value*>(entry->value.get());
  }

 private:
  struct Entry {
    const char* type;
    Key key;
    std::shared_ptr<void> value;
    Entry* next;
  };

  mutable std::atomic<Entry*> newest_{nullptr};
};

}
