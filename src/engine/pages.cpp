#include "engine/pages.hpp"

namespace tilewright::engine {

void PagePool::grow(int capacity) {
  const auto old_first = unheld_.begin();
  for (int page = this->capacity(); page < capacity; ++page) {
    pages_.push_back({.place = unheld_.insert(old_first, page)});
  }
}

int PagePool::take() {
  const int index = unheld_.front();
  unheld_.pop_front();
  Page& page = pages_[index];
  if (page.offer) offers_.erase(*page.offer);
  page = {.holders = 1};
  return index;
}

void PagePool::release(int page) {
  Page& released = pages_[page];
  if (--released.holders > 0) return;
  released.place = unheld_.insert(released.offer ? unheld_.end() : unheld_.begin(), page);
}

std::optional<PagePool::Shared> PagePool::share(PrefixId before,
                                                std::span<const std::int32_t> tokens) {
  const auto found = offers_.find({before, {tokens.begin(), tokens.end()}});
  if (found == offers_.end()) return std::nullopt;
  Page& page = pages_[found->second.page];
  if (page.holders++ == 0) unheld_.erase(page.place);
  return found->second;
}

PrefixId PagePool::offer(PrefixId before, std::span<const std::int32_t> tokens, int page) {
  const auto [entry, is_new] =
      offers_.try_emplace({before, {tokens.begin(), tokens.end()}}, Shared{page, ++last_prefix_});
  if (is_new) pages_[page].offer = entry;
  return entry->second.prefix;
}

void PagePool::withdraw_offers() {
  offers_.clear();
  for (Page& page : pages_) page.offer.reset();
}

}  // namespace tilewright::engine
