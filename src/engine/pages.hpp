// Who holds each page of the KV cache, and which pages can serve a later prompt. It only keeps the
// books: the memory is KvCache's.
#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

namespace tilewright::engine {

/// Stands for all of a sequence's tokens up to the end of some page. Ids are never reused.
using PrefixId = std::uint64_t;
inline constexpr PrefixId kEmptyPrefix = 0;

class PagePool {
 public:
  struct Shared {
    int page;
    PrefixId prefix;  ///< that ends with it
  };

  int capacity() const { return static_cast<int>(pages_.size()); }

  /// The pages that nobody holds, whether or not they could still be shared.
  int available() const { return static_cast<int>(unheld_.size()); }

  void grow(int capacity);

  /// An empty page if there is one, and else the one that has gone unused the longest.
  int take();
  void release(int page);

  /// Holds the page with `tokens` that follows `before`, if there is one.
  std::optional<Shared> share(PrefixId before, std::span<const std::int32_t> tokens);

  /// Offers a full page to later prompts, unless an equal one is on offer. Returns the prefix that
  /// ends with it.
  PrefixId offer(PrefixId before, std::span<const std::int32_t> tokens, int page);

  void withdraw_offers();

 private:
  // The key is the tokens themselves: with a hash, a collision would mix up two users' text.
  using Offers = std::map<std::pair<PrefixId, std::vector<std::int32_t>>, Shared>;

  struct Page {
    int holders = 0;
    std::list<int>::iterator place{};  // in unheld_, if it has no holders
    std::optional<Offers::iterator> offer{};
  };

  std::vector<Page> pages_;
  std::list<int> unheld_;  // the next to be taken comes first
  Offers offers_;
  PrefixId last_prefix_ = kEmptyPrefix;
};

}  // namespace tilewright::engine
